"""Plays whole episodes with a deterministic policy, on an environment of their own."""

import math
from collections.abc import Callable, Iterator
from contextlib import closing, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch

from refrl.base.errors import Diverged, say
from refrl.base.global_rng import forked_randomness, seed_globals
from refrl.base.seeds import make_generator
from refrl.envs.build import build_single, spaces_of
from refrl.envs.finite import is_finite
from refrl.envs.info import InfoReader
from refrl.envs.interface import Episode, Settings, as_number, success_in
from refrl.envs.policy_call import Inputs, Policy
from refrl.envs.records import MASK
from refrl.policy.export import initial_memory
from refrl.policy.video import Video

DEFAULT_CAP = 10_000  # steps, for a task that declares no limit
CUT = "Evaluation episodes are cut at {:,} steps (eval.max_episode_steps)."


class Player:
    """`policy` maps raw observations to the environment's actions, as `policy.pt2` does."""

    count, would_cut_training = 1, False

    def __init__(self, settings: Settings, cap: int | None = None, render: bool = False) -> None:
        with forked_randomness():
            self.env = build_single(settings, render)
        self.spaces = spaces_of(self.env, settings)
        limit = settings["max_episode_steps"] or getattr(self.env.spec, "max_episode_steps", None)
        self.cap = cap or limit or getattr(self.env, "max_episode_steps", None) or DEFAULT_CAP
        self._told_of_cap = False
        self.info = InfoReader(settings, checks=False)
        self.device = torch.device("cpu")  # where the policy's weights are
        self.legal: np.ndarray | None = None  # the mask of the latest observation

    def steps(
        self, policy: Policy, seed: int, disturb: Callable[[Any], Any] | None = None
    ) -> Iterator[tuple[Any, ...]]:
        """One episode: first (observation,), then (observation, action, reward, ends, info)."""
        observations, actions, mask = (
            self.spaces.observations,
            self.spaces.actions,
            self.spaces.mask,
        )
        raw, info = self.env.reset(seed=seed)
        stacked = observations.begin(self._frame(raw, info, False))
        yield (raw,)
        inputs = Inputs(policy, observations, 1, initial_memory(policy), deployed=True)
        inputs.frames[0] = stacked
        with torch.no_grad():
            act = torch.no_grad()(inputs.bind(self.device))
        for length in range(1, self.cap + 1):
            if not is_finite(stacked):
                raise Diverged(f"the observation is not finite at step {length} of an evaluation")
            inputs.frames[0], inputs.is_init[0] = stacked, length == 1
            action = act()["action"].copy()[0]
            action = disturb(action) if disturb else action
            if mask:
                mask.enforce(stacked[MASK][None], actions.encode(action[None]))
            raw, reward, terminated, truncated, info = self.env.step(action.copy())  # it may write
            ended = terminated or truncated or length == self.cap
            stacked = observations.push(stacked, self._frame(raw, info, ended))
            if length == self.cap and not (terminated or truncated):
                truncated = True
                self._tell_of_cap()
            yield raw, action, as_number(reward), (bool(terminated), bool(truncated)), info
            if terminated or truncated:
                return

    def _frame(self, raw: Any, info: Any, ended: bool) -> np.ndarray:
        frame = self.spaces.observations.encode(raw)
        if self.spaces.mask:
            frame[MASK] = self.legal = self.spaces.mask.read(self.env, raw, info, ended)
        return frame

    def check_reset(self) -> None:
        self._frame(*self.env.reset(seed=0), False)

    def _tell_of_cap(self) -> None:
        if not self._told_of_cap:
            say(CUT.format(self.cap))
        self._told_of_cap = True

    def with_random_actions(self, share: float, seed: int) -> Callable[[Any], Any]:
        actions, generator = self.spaces.actions, make_generator(seed, "epsilon")

        def disturb(action: Any) -> Any:
            if generator.random() >= share:
                return action
            masks = None if self.legal is None else self.legal[None]
            return actions.decode(self.spaces.random_actions(generator, 1, masks))[0]

        return disturb

    def evaluate(
        self,
        policy: Policy,
        episodes: int,
        seed: int,
        epsilon: float = 0.0,
        video: Path | None = None,
    ) -> list[Episode]:
        """Episode i starts from `reset(seed=seed + i)`. The video shows the first."""
        results = []
        with forked_randomness():
            seed_globals(seed, "evaluation")
            for i in range(episodes):
                disturb = self.with_random_actions(epsilon, seed + i) if epsilon else None
                film = Video(self.env, video) if video and i == 0 else None
                with closing(film) if film else nullcontext():
                    results.append(_score(self.steps(policy, seed + i, disturb), self.info, film))
        return results

    def close(self) -> None:
        self.env.close()


def _score(steps: Iterator[tuple[Any, ...]], reader: InfoReader, film: Video | None) -> Episode:
    score, length, success = 0.0, 0, None
    sums = np.zeros(len(reader.keys))
    for _, *outcome in steps:
        if film:
            film.add_frame()
        if outcome:
            score, length = score + outcome[1], length + 1
            success = success_in(outcome[3] or {}, success)
            if reader.keys:
                sums += reader.read(outcome[3] or {}, any(outcome[2]))
    if not math.isfinite(score):
        raise Diverged("a reward is not finite in an evaluation")
    return Episode(score, length, success, dict(zip(reader.keys, sums.tolist(), strict=True)))


def episode_metrics(prefix: str, episodes: list[Episode]) -> dict[str, float]:
    metrics = {
        f"{prefix}/return": float(np.mean([episode.score for episode in episodes])),
        f"{prefix}/return_std": float(np.std([episode.score for episode in episodes])),
        f"{prefix}/episode_length": float(np.mean([episode.length for episode in episodes])),
    }
    if successes := [episode.success for episode in episodes if episode.success is not None]:
        metrics[f"{prefix}/success_rate"] = sum(successes) / len(episodes)
    for key in episodes[0].info:
        metrics[f"{prefix}/info/{key}"] = float(np.mean([each.info[key] for each in episodes]))
    return metrics
