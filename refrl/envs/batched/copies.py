"""The episodes of a batched simulator: frame stacks, masks and running totals."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from refrl.base.errors import InputError, RunError
from refrl.base.transfer import Fields, send
from refrl.envs.batched.build import build_batched
from refrl.envs.batched.reading import SUCCESS, choose
from refrl.envs.decoder import Decoder
from refrl.envs.episodes import EPISODE_TOTALS, INFO
from refrl.envs.interface import Settings
from refrl.envs.records import MASK, next_of

NO_ACTION = (
    "env.action_mask allows no action in a copy whose episode goes on. End it there, or keep an "
    "action that is always legal. reset() must give a mask too, and so must every step."
)
NO_RESET = (
    "env.name: the simulator declares that it resets a copy in the step after its episode's end, "
    "but that step ended an episode too. Correct metadata['autoreset_mode']."
)
ILLEGAL = (
    "The policy chose an action that env.action_mask forbids, so it was not taken. It ignores "
    "action_mask, or has diverged."
)


class Copies:
    """`state` is what a policy reads next. No tensor that is handed out is written to again.

    If the simulator `lags`, a copy spends the step after its episode's end on the reset. That step
    is not `real`.
    """

    def __init__(self, settings: Settings, count: int, seed: int, render: bool = False) -> None:
        self.simulator = build_batched(settings, count, seed, render)
        self.spaces, self.reader = self.simulator.spaces, self.simulator.reader
        self.count, self.lags, self.faults = (
            self.reader.count,
            self.simulator.lags,
            self.reader.faults,
        )
        self.user: object = None  # whose episodes these are: the collector's, or an evaluation's
        self._counts = self.spaces.mask.counts.tolist() if self.spaces.mask else []

    def reset(self, seed: int, user: object) -> None:
        frame = self.simulator.reset(seed)
        device = self.device = self.reader.device
        self.user, self.decoder = user, Decoder(self.spaces.actions, device)
        self._ended = torch.zeros(self.count, dtype=torch.bool, device=device)
        self.state = self._begin(frame, ~self._ended) | {"is_init": ~self._ended[:, None]}
        self.have_ended = np.zeros(self.count, bool)  # the collector keeps this up
        dtype = torch.float32 if device.type == "mps" else torch.float64
        shape = INFO + len(self.reader.info.keys), self.count
        self.totals = torch.zeros(shape, dtype=dtype, device=device).T
        self._columns = self.totals.unbind(1)

    def _begin(self, frame: Fields, needed: Tensor) -> Fields:
        """An episode's first stack: its first frame, repeated."""
        if self._counts:
            self.faults.require(self._has_any(frame[MASK]).all(1) | ~needed, InputError, NO_ACTION)
        if (stack := self.spaces.observations.stack) == 1:
            return frame
        return {k: v if k == MASK else torch.cat([v] * stack, 1) for k, v in frame.items()}

    def _push(self, frame: Fields, done: Tensor) -> Fields:
        stacked = dict(frame)
        for key in frame.keys() - {MASK} if self.spaces.observations.stack > 1 else ():
            stacked[key] = torch.cat([self.state[key][:, frame[key].shape[1] :], frame[key]], 1)
        if self._counts:  # after the last step no action is needed: an empty choice allows all
            has_any = self._has_any(frame[MASK])
            self.faults.require(has_any.all(1) | done, InputError, NO_ACTION)
            stacked[MASK] = frame[MASK] | ~has_any
        return stacked

    def _has_any(self, mask: Tensor) -> Tensor:
        """For each flag, whether its choice has a legal value."""
        choices = mask.split(self._counts, 1)
        return torch.cat([each.any(1, keepdim=True).expand_as(each) for each in choices], 1)

    def _best_legal(self, scores: Tensor) -> Tensor:
        choices = torch.where(self.state[MASK], scores, -1).split(self._counts, 1)
        best = torch.stack([each.argmax(1) for each in choices], 1)
        return best.view(self.count, *self.spaces.actions.shape)

    def random_actions(self, generator: np.random.Generator) -> Tensor:
        """Uniform among the legal ones, in the agent's terms."""
        if self._counts:
            drawn = generator.random((self.count, sum(self._counts))).astype(np.float32)
        else:
            drawn = self.spaces.actions.sample(generator, self.count)
        values = send([{0: torch.from_numpy(drawn)}], self.device)[0][0]
        return self._best_legal(values) if self._counts else values

    def _checked(self, action: Tensor) -> Tensor:
        """A GPU's fault is raised later, so until then a harmless action stands in."""
        if self.spaces.actions.is_continuous:
            self.faults.require_finite(action, "the policy's action is not finite")
            return action if action.is_cpu else action.nan_to_num()
        if not self._counts:
            return action
        start: Any = self.decoder.start
        chosen = (action.reshape(self.count, -1) - start).long().split(1, 1)
        pairs = zip(self.state[MASK].split(self._counts, 1), chosen, strict=True)
        legal = torch.cat([mask.gather(1, value) for mask, value in pairs], 1).all(1)
        self.faults.require(legal, RunError, ILLEGAL)
        if action.is_cpu:
            return action
        return choose(
            legal, action, self.decoder.decode(self._best_legal(self.state[MASK].float()))
        )

    def step(self, action: Tensor) -> Fields:
        """The fields under `next`, and the totals. The action is in the simulator's terms."""
        frame, outcome, first = self.simulator.step(self._checked(action))
        terminated, truncated = outcome.pop("terminated"), outcome.pop("truncated")
        starting = cleared = done = terminated | truncated
        if self.lags:
            first, starting, self.real = frame, self._ended, ~self._ended
            self.faults.require(~(done & starting), InputError, NO_RESET)
            done = self._ended = done & self.real
            cleared = done | starting
        successor = state = self._push(frame, done)
        if first is not None and not (first is frame and self.spaces.observations.stack == 1):
            begun = self._begin(first, starting)
            state = {key: choose(starting, begun[key], value) for key, value in successor.items()}
        self.state = state | {"is_init": starting[:, None]}
        totals = self._add_up(outcome, done, cleared)
        outcome |= {"reward": outcome["reward"].float(), "done": done}
        outcome |= {"terminated": terminated, "truncated": truncated}
        fields = {next_of(key): value[:, None] for key, value in outcome.items()}
        fields |= {next_of(key): value for key, value in successor.items()}
        return fields | {EPISODE_TOTALS: totals}

    def _add_up(self, outcome: Fields, done: Tensor, cleared: Tensor) -> Tensor:
        score, length, success, has_success, *sums = self._columns
        score += outcome["reward"]
        length += 1
        if (flag := outcome.pop(SUCCESS, None)) is not None:  # the latest that an episode has shown
            success.copy_(torch.where(flag.isnan(), success, flag))
            has_success.masked_fill_(~flag.isnan(), 1)
        for total, key in zip(sums, self.reader.info.keys, strict=True):
            total += outcome["info", key]
        totals = self.totals * done.to(self.totals.dtype)[:, None]
        self.totals.mul_((~cleared).to(self.totals.dtype)[:, None])
        return totals

    def call(self, method: str, calls: Sequence[tuple[Any, ...]]) -> list[Any] | None:
        return self.simulator.call(method, calls)

    def close(self) -> None:
        self.simulator.close()
