"""The replay buffer that scripts use, built from the config."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from omegaconf import DictConfig
from tensordict import TensorDict
from torch import Tensor
from torchrl.data import ReplayBuffer, SliceSampler

from refrl.base.errors import InputError, nearest, say
from refrl.base.seeds import make_generator
from refrl.base.settings import budget, offline_steps
from refrl.base.transfer import Fields, fetch, send
from refrl.base.world import world
from refrl.datasets.densify import densify
from refrl.datasets.transitions import share_of
from refrl.envs.env import Env
from refrl.envs.spaces import Spaces
from refrl.replay.episodes import EpisodeHold
from refrl.replay.frames import Frames
from refrl.replay.memory import Memory
from refrl.replay.samplers import Prioritized, Uniform
from refrl.replay.storage import Order, Steps
from refrl.utils.batches import nest

BOOKKEEPING_BYTES = 40  # of a step: reward, flags, links and priority
MOST_AT_ONCE = 64  # samples that cross to a GPU in one copy


def _bytes_per_step(spaces: Spaces) -> int:
    stored = 2 * spaces.mask.size if spaces.mask else 0
    for part in spaces.observations.arrays.values():
        copies = 1 if part.is_image else 2 * part.stack
        stored += copies * math.prod(part.frame_shape) * part.dtype.itemsize
    return stored + 8 * math.prod(spaces.actions.shape) + BOOKKEEPING_BYTES


class Replay(ReplayBuffer):
    """A sample also holds `steps_to_next_obs`, `priority_weight` and `index`."""

    _sampler: Any

    def __init__(
        self, env: Env, cfg: DictConfig, name: str, with_dataset: bool, own: dict[str, Any]
    ) -> None:
        settings = self._settings = DictConfig(dict(cfg.replay_buffer) | own)
        reward, dataset = cfg.reward, env.dataset if with_dataset else None
        self._env, self._is_first = env, not env.buffer_names
        self._device, streams = torch.device(cfg.device), env.num_envs
        self._utd_ratio, self._warm_up = cfg.optim.utd_ratio, cfg.collector.init_random_frames
        self._offline_steps = offline_steps(cfg)
        self._budget = budget(cfg)
        self._fingerprints = dataset.fingerprints if dataset else (None,)
        self._first_beta = settings.beta
        self._frames = self._frames_served = self._samples = self._emptied = 0
        self._rows_needed, self._is_ready = 1, False
        self._hold = EpisodeHold(settings.size) if reward.densify else None
        self._densify_discount = reward.densify_discount
        images = env.spaces.observations.images
        saved = cfg.checkpoint.replay
        self._saves_rows = not images if saved == "auto" else saved

        collected = math.ceil(cfg.collector.total_frames / (streams * world.size)) * streams
        online = settings.size if "size" in own else min(settings.size, collected)
        if dataset:
            transitions, films = dataset.transitions, dataset.films
            if online and world.size > 1:
                transitions, films = share_of(transitions, films)
        capacity = online + (len(transitions) if dataset else 0)
        self._from_dataset = capacity - online
        self._limit = self._from_dataset + settings.size
        memory = self._memory = Memory(
            settings, self._device, capacity * _bytes_per_step(env.spaces)
        )
        if online or memory.is_mapped or memory.device.type != "cpu":
            memory.require(capacity)
        frames = {key: Frames(image, capacity, streams, memory) for key, image in images.items()}
        self._steps = Steps(capacity, memory, frames, settings.n_step, cfg.loss.gamma)
        namesakes = env.buffer_names.count(name)
        stream = ["replay", name, namesakes] if namesakes or name != "replay" else ["replay"]
        generator = self._generator = make_generator(world.own(cfg.seed), *stream)
        env.buffer_names.append(name)
        sampler = Uniform(generator)
        if settings.prioritized:
            sampler = Prioritized(generator, capacity, settings.alpha, settings.beta)
        super().__init__(storage=self._steps, sampler=sampler, batch_size=cfg.optim.batch_size)
        self._transforms = self._transform.transforms  # a module is slow to hand out a child
        # Priorities change with every update, and images are large.
        singly = self._device.type == "cpu" or settings.prioritized or images
        self._at_once = 1 if singly else MOST_AT_ONCE
        if dataset and cfg.collector.total_frames > (online := online * world.size):
            say(
                f"Warning: after replay_buffer.size={online:,} online frames, new ones replace the "
                "oldest, the dataset's first."
            )
        if dataset and cfg.env.get("info_keys") and online:
            say("Warning: a dataset has no info, so env.info_keys are 0 in its rows.")
        if dataset:
            self._steps.adopt(transitions, films)
            sampler.extend(torch.arange(len(self)))

    def extend(self, steps: TensorDict) -> Tensor:
        """Store a batch [env, time] from the collector, or added rows, which are not frames."""
        if isinstance(steps, (list, tuple)):
            raise TypeError("extend() takes a TensorDict. Join single rows with torch.stack.")
        order = self._count(steps)
        steps = self._transform.inv(steps.copy()) if self._transforms else steps
        parts = [] if steps is None or not steps.numel() else [steps]  # a transform may hold them
        if parts and order != Order.COLLECTED:
            parts = [self._steps.checked(steps.reshape(1, -1) if order == Order.NONE else steps)]
        if parts and self._hold and order in (Order.COLLECTED, Order.LIKELY):
            episodes = self._hold.release(parts[0])
            parts = [densify(episode[None], self._densify_discount) for episode in episodes]
        slots = []
        for part in parts:
            streams, length = part.shape
            if self._steps.written <= self._steps.max_size < self._steps.written + streams * length:
                self._grow(
                    max(
                        self._steps.written + streams * length,
                        2 * self._steps.max_size - self._from_dataset,
                    )
                )
            if not (longest := self._steps.max_size // streams):
                raise ValueError(f"One step of {streams} streams is more than replay holds.")
            for piece in part.split(longest, 1) if length > longest else [part]:
                slots.append(self._steps.append(piece, order))
                self._sampler.extend(slots[-1])
        return slots[0] if len(slots) == 1 else torch.cat([torch.zeros(0).long(), *slots])

    def _count(self, steps: TensorDict) -> Order:
        """Rows are frames only as far as collectors have made frames that replay has not had."""
        if len(shape := steps.batch_size) != 2:
            return Order.NONE
        rows, collectors = steps.numel() * world.size, self._env.collectors
        new = sum([each.frames for each in collectors]) - self._frames if collectors else rows
        self._frames += max(0, min(rows, new))
        if collectors and (rows > new or shape[0] != self._env.num_envs):
            return Order.OWN
        return Order.COLLECTED if self._is_first else Order.LIKELY

    def _grow(self, capacity: int) -> None:
        """It starts no larger than the budget, which added rows may exceed."""
        if (capacity := min(capacity, self._limit)) > self._steps.max_size:
            self._memory.require_more(capacity, capacity * _bytes_per_step(self._env.spaces))
            self._steps.grow(capacity)
            if isinstance(smaller := self._sampler, Prioritized):
                larger = Prioritized(self._generator, capacity, self._settings.alpha, smaller.beta)
                larger.load_state_dict(smaller.state_dict())
                self._sampler = larger

    def add(self, step: TensorDict) -> int:
        (slot,) = self.extend(step.unsqueeze(0)).tolist()
        return slot

    def sample(self, batch_size: int | None = None, return_info: bool = False) -> Any:
        if not (len(self._steps) and self.is_alive):
            raise RuntimeError("An empty or shut down replay buffer cannot be sampled.")
        (batch,) = self._batches(1, batch_size or self.batch_size)
        return (batch, dict(batch.select("index", "priority_weight"))) if return_info else batch

    def set_sampler(self, sampler: Any) -> Any:
        if isinstance(sampler, SliceSampler):  # neighbouring rows may be of different streams
            raise NotImplementedError("refrl's replay buffer does not offer slices.")
        return super().set_sampler(sampler)

    def empty(self, empty_write_count: bool = True) -> None:
        self._emptied = 0 if empty_write_count else self.write_count
        super().empty()
        self._is_ready = False
        if self._hold:
            self._hold.load_state_dict({})

    @property
    def write_count(self) -> int:
        return self._emptied + self._steps.written

    def stats(self) -> dict[str, Any]:
        stats = super().stats() | {"write_count": self.write_count, "sample_calls": self._samples}
        return {key: value for key, value in stats.items() if key != "samples_returned"}

    def _batches(self, count: int, size: int) -> list[TensorDict]:
        """Of the two `send`s at most one copies: the rows' places to the GPU, or else the rows."""
        places = send([self._draw(size) for _ in range(count)], self._steps.device)
        rows = [
            self._steps.read(where) | {"priority_weight": where["weight"], "index": where["first"]}
            for where in places
        ]
        batches = [nest(fields, [size]) for fields in send(rows, self._device)]
        return list(map(self._transform, batches)) if self._transforms else batches

    def _draw(self, size: int) -> Fields:
        if isinstance(self._sampler, Prioritized):
            progress = (min(self._samples, self._offline_steps) + self._frames) / self._budget
            self._sampler.beta = self._first_beta + (1 - self._first_beta) * min(progress, 1)
        self._samples += 1
        index, info = self._sampler.sample(self._steps, size)
        where = self._steps.locate(index)
        return where | {"weight": info["priority_weight"]} if "priority_weight" in info else where

    def batches_due(self) -> Iterator[TensorDict]:
        """`optim.utd_ratio` samples for each new frame past the warm-up."""
        before, now = self._updates_by(self._frames_served), self._updates_by(self._frames)
        self._frames_served = self._frames
        if before < now and not self._is_ready:  # all processes make the same updates
            self._is_ready = all(world.gather(len(self._steps) >= self._rows_needed))
        if self._is_ready:
            for done in range(before, now, self._at_once):
                yield from self._batches(min(self._at_once, now - done), self.batch_size)

    def _updates_by(self, frames: int) -> int:
        return math.floor(self._utd_ratio * max(0, frames - self._warm_up) + 1e-6)

    def update_tensordict_priority(self, batch: TensorDict) -> None:
        """Set the priorities of a sample from the `td_error` that the update stored in it."""
        if isinstance(self._sampler, Prioritized):
            fields = fetch({key: batch[key] for key in ("index", "td_error")})
            self._sampler.update_priority(fields["index"], fields["td_error"])

    def state_dict(self) -> dict[str, Any]:
        kept = self._saves_rows or (not self._frames and self.write_count <= self._from_dataset)
        return {
            "counts": (self._frames, self._frames_served, self._samples, self._rows_needed),
            "dataset": self._fingerprints[0],
            "capacity": self._steps.max_size,
            "steps": self._steps.state_dict() if kept else None,
            "sampler": self._sampler.state_dict() if kept else Uniform.state_dict(self._sampler),
            "held": self._hold.state_dict() if self._hold and kept else {},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["dataset"] not in self._fingerprints:
            raise InputError("dataset: its content has changed since the checkpoint was saved.")
        self._frames, self._frames_served, self._samples, self._rows_needed = state["counts"]
        if state["steps"] and state["steps"]["start"] not in (0, self._from_dataset):
            # The run has gained online frames, so this process now has only a share of the dataset.
            Uniform.load_state_dict(self._sampler, state["sampler"])
            return
        self._grow(state.get("capacity", 0))
        self._is_ready = False
        if state["steps"] is None:
            Uniform.load_state_dict(self._sampler, state["sampler"])
            wanted = max(self._warm_up // world.size, self.batch_size)
            self._rows_needed = min(wanted, self._steps.max_size)
            say(
                "The replay buffer was not saved (checkpoint.replay). Updates go on once it holds "
                f"{self._rows_needed * world.size:,} frames again."
            )
            return
        self._steps.load_state_dict(state["steps"])
        self._sampler.load_state_dict(state["sampler"])
        if self._hold:
            self._hold.load_state_dict(state["held"])


def _not_offered(name: str) -> Callable[..., Any]:
    def refuse(replay: Any = None, *args: Any, **kwargs: Any) -> Any:
        if isinstance(replay, Replay) and not hasattr(replay, "_at_once"):  # still being built
            return getattr(ReplayBuffer, name)(replay, *args, **kwargs)
        raise NotImplementedError(
            f"refrl's replay buffer does not offer {name}(). See docs/replay.md for what it does."
        )

    return refuse


# Any other method of TorchRL's, a future one too, would go around the links between the steps.
INHERITED = """append_transform can_sample client insert_transform mark_update next
    read_all_in_order shutdown start synchronize update_priority write_all"""
for _name in set(dir(ReplayBuffer)) - {*INHERITED.split(), *vars(Replay)}:
    if not _name.startswith("_") and callable(getattr(ReplayBuffer, _name)):
        setattr(Replay, _name, _not_offered(_name))


def make_replay_buffer(
    env: Env, cfg: DictConfig, *, name: str = "replay", dataset: bool = True, **settings: Any
) -> Replay:
    """The buffer that `cfg.replay_buffer` describes, starting with the task's dataset if any.

    `settings` replace keys of that section. `name` picks the stream of its random numbers.
    """
    for key, value in settings.items():
        if key not in cfg.replay_buffer:
            hint = nearest(key, cfg.replay_buffer)
            raise InputError(f"make_replay_buffer: {key} is not a key of replay_buffer.{hint}")
        if key in ("size", "n_step") and not (isinstance(value, int) and value >= 1):
            raise InputError(f"make_replay_buffer: {key}={value!r} is not a whole number from 1.")
    return Replay(env, cfg, name, dataset, settings)
