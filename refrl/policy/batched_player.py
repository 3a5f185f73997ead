"""Plays whole episodes on a batched simulator."""

from contextlib import closing, nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from refrl.base.errors import say
from refrl.base.global_rng import forked_randomness, seed_globals
from refrl.base.seeds import derive_seed, make_generator
from refrl.envs.batched.acting import Actor, moved
from refrl.envs.batched.copies import Copies
from refrl.envs.batched.reading import choose
from refrl.envs.episodes import EPISODE_TOTALS, LENGTH
from refrl.envs.interface import Episode, Settings
from refrl.envs.policy_call import Policy
from refrl.policy.export import initial_memory
from refrl.policy.player import CUT, DEFAULT_CAP
from refrl.policy.video import Video

STEPS_BETWEEN_LOOKS = 16  # on a GPU, at whether all episodes have ended


class BatchedPlayer:
    """In a round each copy plays one episode. Taking the first to end would favour short ones."""

    def __init__(self, settings: Settings, cap: int | None, copies: Copies, shared: bool) -> None:
        self._copies, self._shared = copies, shared
        self.spaces, self.info, self.count = copies.spaces, copies.reader.info, copies.count
        self.env: Any = copies.simulator
        self.cap = cap or settings["max_episode_steps"] or self.env.limit or DEFAULT_CAP
        self.device = torch.device("cpu")  # where the policy's weights are
        self._told_of_cap = False

    @classmethod
    def of_its_own(
        cls, settings: Settings, cap: int | None, render: bool, episodes: int, seed: int
    ) -> "BatchedPlayer":
        """One that is built only once has training's size, so that its scores can be repeated."""
        count = settings["num_envs"]
        with forked_randomness():
            count = count if settings["batched"] == "once" else min(count, episodes)
            return cls(
                settings,
                cap,
                Copies(settings, count, derive_seed(seed, "evaluation"), render),
                shared=False,
            )

    @property
    def would_cut_training(self) -> bool:
        """If evaluations came sooner than episodes end, training would never see their ends."""
        return self._shared and self._copies.user is not None and not self._copies.have_ended.all()

    def check_reset(self) -> None:
        self._copies.reset(0, None)

    def evaluate(
        self,
        policy: Policy,
        episodes: int,
        seed: int,
        epsilon: float = 0.0,
        video: Path | None = None,
    ) -> list[Episode]:
        """The round that begins with episode i starts from `reset(seed=seed + i)`."""
        rows = []
        with forked_randomness(), torch.no_grad():
            seed_globals(seed, "evaluation")
            for first in range(0, episodes, self.count):
                film = Video(self.env, video) if video and first == 0 else None
                with closing(film) if film else nullcontext():
                    counted = min(self.count, episodes - first)
                    rows += self._round(policy, counted, seed + first, epsilon, film).tolist()
        return [
            Episode(
                score,
                int(steps),
                won if told else None,
                dict(zip(self.info.keys, sums, strict=True)),
            )
            for score, steps, won, told, *sums in rows
        ]

    def _round(
        self, policy: Policy, counted: int, seed: int, epsilon: float, film: Video | None
    ) -> Tensor:
        """The totals of the first `counted` copies."""
        copies, generator = self._copies, make_generator(seed, "epsilon")
        copies.reset(seed, None)
        act = Actor(policy, copies, self.device, initial_memory(policy), deployed=True).bind()
        totals = torch.zeros_like(copies.totals[:counted])
        playing = totals[:, LENGTH] == 0
        for step in range(1, self.cap + 1):
            if film and playing[0]:
                film.add_frame()
            action = act()["action"]
            if epsilon:
                lots = {0: torch.from_numpy(generator.random(self.count) < epsilon)}
                random = copies.decoder.decode(copies.random_actions(generator))
                action = choose(moved(lots, copies.device)[0], random, action)
            totals = choose(playing, copies.step(action)[EPISODE_TOTALS][:counted], totals)
            playing = totals[:, LENGTH] == 0
            if (playing.is_cpu or step % STEPS_BETWEEN_LOOKS == 0) and not playing.any():
                break
        copies.faults.settle({})
        if playing.any() and not self._told_of_cap:
            self._told_of_cap = True
            say(CUT.format(self.cap))
        return choose(playing, copies.totals[:counted], totals)

    def close(self) -> None:
        if not self._shared:
            self._copies.close()
