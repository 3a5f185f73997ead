"""A TorchRL environment with one batch dimension, on any device."""

from collections.abc import Sequence
from typing import Any, cast

import torch
from gymnasium import spaces
from tensordict import TensorDict
from torch import Tensor
from torchrl import data
from torchrl.envs import AutoResetEnv, EnvBase, TransformedEnv, step_mdp

from refrl.base.errors import InputError
from refrl.base.transfer import Fields
from refrl.envs.batched.reading import Reader, choose
from refrl.envs.info import info_keys
from refrl.envs.interface import Settings
from refrl.envs.records import MASK
from refrl.envs.spaces import make_spaces
from refrl.envs.torchrl_adapter import fields_of, refuse_statistics, space_of

ADAPTERS = ("torchrl.envs.batched_envs", "torchrl.envs.libs")  # with their own rules for resets


def _same(first: Fields, second: Fields) -> bool:
    return all(first[key].equal(second[key]) for key in first)


def _values(value: Any, spec: Any, space: spaces.Space) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _values(value[key], spec[key], space[key]) for key in fields_of(value, space)}
    return value.int().argmax(-1) if type(spec) is data.OneHot else value


class TorchRLBatch:
    lags, limit = False, None

    def __init__(self, env: EnvBase, settings: Settings) -> None:
        if len(env.batch_size) != 1 or len(env.action_keys) != 1 or env.reset_keys != ["_reset"]:
            raise InputError(
                "env.batched needs a TorchRL environment with one batch dimension, one action key "
                f"and its end flags at the root. This has batch size {list(env.batch_size)}, and "
                f"the keys {env.action_keys} and {env.done_keys}."
            )
        refuse_statistics(env)
        self.env, self.metadata = env, dict[str, Any]()
        self._spec = env.full_observation_spec_unbatched
        self._fields = cast(spaces.Dict, space_of(self._spec, info_keys(settings)))
        self._only = next(iter(self._fields)) if len(self._fields) == 1 else None
        self._action_spec = env.full_action_spec_unbatched[env.action_key]
        observed = self._fields[self._only] if self._only else self._fields
        self.spaces = make_spaces(observed, space_of(self._action_spec), settings)
        self.reader = Reader(self.spaces, env.batch_size[0], settings)
        self._base = env.base_env if isinstance(env, TransformedEnv) else env
        self._is_tried = self._resets_blindly = self._resets_all = False

    def _observe(self, state: TensorDict) -> Any:
        fields = _values(state, self._spec, self._fields)
        return fields[self._only] if self._only else fields

    def _frame(self, state: TensorDict) -> Fields:
        return self.reader.frame(self._observe(state), dict(state.items()), self._ask)

    def _ask(self, name: str) -> Any:
        found = getattr(self.env, name, None)
        return found() if callable(found) else found

    def reset(self, seed: int) -> Fields:
        if not self._is_tried:
            state, self._is_tried = self.env.reset(), True
            self.reader.locate(self._observe(state))
            self.reader.require_mask(self._observe(state), dict(state.items()), self._ask)
            self._try_the_mask(seed)
        self.env.set_seed(seed)
        self._state = self.env.reset()
        return self._frame(self._state)

    def _try_the_mask(self, seed: int) -> None:
        """If a reset of no copy changes nothing, no step on a GPU need ask whether any has ended.

        A `_reset` that resets all copies is right only while they end together.
        """
        is_bare = self._base is self.env
        if isinstance(self.env, AutoResetEnv) or type(self._base).__module__.startswith(ADAPTERS):
            return
        undisturbed = self._trial(seed, disturb=False)
        if _same(undisturbed, self._trial(seed, disturb=True)):
            self._resets_blindly = is_bare and self.reader.device.type != "cpu"
        else:  # unless it differs anyway
            self._resets_all = _same(undisturbed, self._trial(seed, disturb=False))

    def _trial(self, seed: int, disturb: bool) -> Fields:
        """Two steps, perhaps with a reset of no copy between them."""
        self.env.set_seed(seed)
        state = self.env.reset()
        for step in range(2):
            if step and disturb:
                self._masked_reset(torch.zeros_like(state["done"]))
            self.env.set_seed(seed)
            action = self.env.full_action_spec[self.env.action_key].zero()
            if mask := self.spaces.mask:
                legal = self._frame(state)[MASK].int().split(mask.counts.tolist(), 1)
                action = self._in_its_terms(torch.stack([part.argmax(1) for part in legal], 1))
            state = step_mdp(
                self.env.step(state.set(self.env.action_key, action.to(self.reader.device)))
            )
        return self._frame(state)

    def _masked_reset(self, mask: Tensor) -> TensorDict:
        return self._base._reset(TensorDict({"_reset": mask}, self.env.batch_size))

    def _in_its_terms(self, action: Tensor) -> Tensor:
        spec = self._action_spec
        if type(spec) is data.OneHot:
            action = action.view(-1, 1) == torch.arange(spec.shape[-1], device=action.device)
        return action.reshape(-1, *spec.shape).to(spec.dtype)

    def step(self, action: Tensor) -> tuple[Fields, Fields, Fields | None]:
        """The true successors, the outcome, and the first frames of any episodes that follow."""
        stepped = self.env.step(self._state.set(self.env.action_key, self._in_its_terms(action)))
        result, self._state = stepped["next"], step_mdp(stepped)
        done, terminated = result["done"], result["terminated"]
        truncated = (done & ~terminated) | result.get("truncated", False)
        outcome = self.reader.outcome(result[self.env.reward_key], terminated, truncated)
        outcome |= self.reader.signals(dict(result.items()))
        frame, ended = self._frame(result), outcome["terminated"] | outcome["truncated"]
        if self._resets_blindly:
            first = self._masked_reset(ended.view(done.shape).clone())
            for key, old in list(self._state.items(True, True)):
                new = torch.zeros_like(old) if key in self.env.done_keys else first.get(key, old)
                self._state[key] = choose(ended, new, old)
        elif ended.any():
            if self._resets_all and not ended.all():
                raise InputError(
                    "env.name: its _reset also resets copies whose episodes go on. It must keep "
                    "to those that tensordict['_reset'] marks."
                )
            self._state = self.env.maybe_reset(self._state)
        else:
            return frame, outcome, None
        return frame, outcome, self._frame(self._state)

    def call(self, method: str, calls: Sequence[tuple[Any, ...]]) -> list[Any] | None:
        function = getattr(self.env, method, None)
        return function and [function(*arguments) for arguments in calls]

    def render(self) -> None:
        """TorchRL has no such call."""

    def close(self) -> None:
        self.env.close(raise_if_closed=False)
