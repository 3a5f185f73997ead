"""A run's evaluations: episodes on the simulator, or held-out errors where there is none."""

import math
from collections.abc import Callable
from pathlib import Path

import torch
from omegaconf import DictConfig
from tensordict import TensorDict
from torch import Tensor, nn

from refrl.accelerate.function import Accelerator
from refrl.base.errors import InputError, say
from refrl.base.global_rng import forked_randomness, seed_globals
from refrl.base.run_folder import BEST_POLICY
from refrl.base.seeds import derive_seed, final_evaluation_seed
from refrl.base.settings import budget
from refrl.datasets.densify import densify_in_place
from refrl.envs.batched.copies import Copies
from refrl.envs.checks import layers
from refrl.envs.env import Env
from refrl.envs.policy_call import Policy, as_fields, extra_inputs, taking_extras
from refrl.policy.batched_player import BatchedPlayer
from refrl.policy.export import Deployed
from refrl.policy.load import open_program
from refrl.policy.player import Player, episode_metrics
from refrl.policy.video import render

Diagnose = Callable[[TensorDict], dict[str, Tensor]]
STEPS_WORTH_COMPILING = 200_000
MAX_HELD_OUT_ROWS = 50_000


class Evaluation:
    def __init__(
        self,
        cfg: DictConfig,
        env: Env,
        policy: nn.Module,
        diagnose: Diagnose | None,
        folder: Path,
        accelerator: Accelerator,
    ) -> None:
        self._cfg, self._env, self._policy, self._diagnose = cfg, env, policy, diagnose
        self._folder, self._device = folder, torch.device(cfg.device)
        self.final_seed = final_evaluation_seed(cfg.seed)
        self._player: Player | BatchedPlayer | None = None
        self._act: Policy = Deployed(policy, env.spaces, self._device)
        if cfg.eval.get("stop_at") is not None and not (
            env.name and cfg.eval.episodes and cfg.eval.interval
        ):
            raise InputError("eval.stop_at needs a simulator, eval.episodes and eval.interval.")
        if env.name is None:
            say("There is no simulator. The held_out/ metrics are errors on the data, not scores.")
        elif cfg.eval.episodes:
            self._player = self._make_player()
            self._player.device = self._device
            self._player.info.checks |= not env.simulators
            # Find out now, not after hours of training.
            if cfg.eval.video or not env.simulators:
                with forked_randomness():
                    self._player.check_reset()
                    if cfg.eval.video:
                        render(self._player.env)
            rounds = math.ceil(cfg.eval.episodes / self._player.count)
            rounds *= cfg.eval.interval and budget(cfg) // cfg.eval.interval
            if rounds * self._player.cap >= (1 if accelerator.on_gpu else STEPS_WORTH_COMPILING):
                self._act = accelerator(self._act)

    def _make_player(self) -> Player | BatchedPlayer:
        task, settings, training = self._env.settings, self._cfg.eval, self._env.simulators
        options = task, settings.max_episode_steps, settings.video
        if not task.get("batched"):
            return Player(*options)
        if not isinstance(training, Copies):
            return BatchedPlayer.of_its_own(*options, settings.episodes, self._cfg.seed)
        if task["batched"] != "once":
            try:
                player = BatchedPlayer.of_its_own(*options, settings.episodes, self._cfg.seed)
                if [*layers(player.env.env)][-1] is not [*layers(training.simulator.env)][-1]:
                    return player
                cause = "it is the first again"
            except Exception as error:
                cause = f"{type(error).__name__}: {error!s:.200}"
            say(f"There is no second simulator ({cause}), so this run is as with env.batched=once.")
            task["batched"] = "once"
        say("Evaluations borrow the training simulator, which then begins new episodes.")
        return BatchedPlayer(task, settings.max_episode_steps, training, shared=True)

    def interim(self, step: int) -> dict[str, float]:
        if self._player and self._player.would_cut_training:
            return {}
        modes = [(module, module.training) for module in self._policy.modules()]
        buffers = [(buffer, buffer.clone()) for buffer in self._policy.buffers()]
        self._policy.eval()
        try:
            return self._score(
                self._act, derive_seed(self._cfg.seed, "evaluation", step), str(step)
            )
        finally:
            for module, was_training in modes:
                module.training = was_training
            for buffer, before in buffers:  # what a policy remembers belongs to training's episode
                if not buffer.equal(before):
                    buffer.copy_(before)

    def final(self) -> dict[str, float]:
        """On fresh episodes, and from the exported file, so that anyone can repeat it."""
        if self._player is None:
            return self.interim(0)
        self._player.device = torch.device("cpu")
        return self._score(open_program(self._folder).module(), self.final_seed, "final")

    def best(self) -> tuple[int, dict[str, float]]:
        """The episodes that chose the best policy flatter it, so it plays others."""
        seed = derive_seed(self._cfg.seed, "best evaluation")
        return seed, self._score(open_program(self._folder, BEST_POLICY).module(), seed, "best")

    def _score(self, policy: Policy, seed: int, label: str) -> dict[str, float]:
        dataset, settings = self._env.dataset, self._cfg.eval
        if self._player is None:
            held_out = dataset.held_out if dataset else None
            return self._held_out_errors(held_out) if held_out is not None else {}
        video = self._folder / "videos" / f"{label}.mp4" if settings.video else None
        episodes = self._player.evaluate(policy, settings.episodes, seed, settings.epsilon, video)
        metrics = episode_metrics("eval", episodes)
        if normalized := dataset and dataset.normalized_score(metrics["eval/return"]):
            metrics[f"eval/{normalized[0]}_normalized_score"] = normalized[1]
        return metrics

    @torch.no_grad()
    def _held_out_errors(self, held_out: TensorDict) -> dict[str, float]:
        rewards, done = held_out["next", "reward"].clone(), held_out["next", "done"]
        returns = densify_in_place(rewards, done, self._cfg.loss.gamma)[:MAX_HELD_OUT_ROWS]
        batch = held_out[:MAX_HELD_OUT_ROWS].to(self._device)
        batch["steps_to_next_obs"] = torch.ones_like(batch["next", "reward"])
        batch["priority_weight"] = torch.ones_like(batch["next", "reward"][:, 0])
        with forked_randomness():
            seed_globals(self._cfg.seed, "held out")
            extras = extra_inputs(
                self._policy, is_init=batch["is_init"], action_mask=batch.get("action_mask", None)
            )
            chosen = as_fields(taking_extras(self._policy)(batch["observation"], **extras))[
                "action"
            ]
            figures = self._diagnose(batch) if self._diagnose else {}
        action = batch["action"]
        error = (chosen - action).square() if action.is_floating_point() else chosen != action
        figures |= {"action_error": error, "data_return": returns}
        return {f"held_out/{name}": value.float().mean().item() for name, value in figures.items()}

    def close(self) -> None:
        if self._player:
            self._player.close()
