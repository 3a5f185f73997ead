"""A run's evaluations: episodes on the simulator, or held-out errors where there is none."""

from collections.abc import Callable
from pathlib import Path

import torch
from omegaconf import DictConfig
from tensordict import TensorDict
from torch import Tensor, nn

from refrl.accelerate.function import Accelerator
from refrl.base.errors import say
from refrl.base.global_rng import forked_randomness, seed_globals
from refrl.base.seeds import derive_seed, final_evaluation_seed
from refrl.base.settings import budget
from refrl.datasets.densify import densify_in_place
from refrl.envs.env import Env
from refrl.policy.export import Deployed, load_policy
from refrl.policy.player import Player, episode_metrics
from refrl.policy.video import render

Diagnose = Callable[[TensorDict], dict[str, Tensor]]
STEPS_WORTH_COMPILING = 200_000
MAX_HELD_OUT_ROWS = 50_000


class Scorer:
    def __init__(
        self, cfg: DictConfig, env: Env, policy: nn.Module, diagnose: Diagnose | None, folder: Path
    ) -> None:
        self._cfg, self._env, self._policy, self._diagnose = cfg, env, policy, diagnose
        self._folder, self._device = folder, torch.device(cfg.device)
        self.final_seed = final_evaluation_seed(cfg.seed)
        deployed = Deployed(policy, env.spaces)
        for name, bound in list(deployed.named_buffers(recurse=False)):
            if self._device.type == "mps" and bound.is_floating_point():
                bound = bound.float()
            deployed.register_buffer(name, bound.to(self._device))
        self._act: Callable[[Tensor], Tensor] = deployed
        self._player = None
        if env.name is None:
            say("There is no simulator. The held_out/ metrics are errors on the data, not scores.")
        elif cfg.eval.episodes:
            self._player = Player(env.settings, cfg.eval.max_episode_steps, cfg.eval.video)
            if cfg.eval.video:  # find out now, not after hours of training
                with forked_randomness():
                    self._player.env.reset(seed=0)
                    render(self._player.env)

    def accelerate(self, accelerator: Accelerator) -> None:
        interval, episodes = self._cfg.eval.interval, self._cfg.eval.episodes
        steps = (
            budget(self._cfg) // interval * episodes * self._player.cap
            if interval and self._player
            else 0
        )
        if steps >= (1 if accelerator.on_gpu else STEPS_WORTH_COMPILING):
            self._act = accelerator(self._act)

    def interim(self, step: int) -> dict[str, float]:
        modes = [(module, module.training) for module in self._policy.modules()]
        self._policy.eval()
        try:
            seed = derive_seed(self._cfg.seed, "evaluation", step)
            return self._score(
                self._act if self._device.type == "cpu" else self._act_on_device, seed, str(step)
            )
        finally:
            for module, was_training in modes:
                module.training = was_training

    def _act_on_device(self, observation: Tensor) -> Tensor:
        return self._act(observation.to(self._device))

    def final(self) -> dict[str, float]:
        """On fresh episodes, and from the exported file, so that anyone can repeat it."""
        if self._player is None:
            return self.interim(0)
        return self._score(load_policy(self._folder)[0], self.final_seed, "final")

    def _score(self, policy: Callable[[Tensor], Tensor], seed: int, label: str) -> dict[str, float]:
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
            chosen, action = self._policy(batch["observation"]), batch["action"]
            figures = self._diagnose(batch) if self._diagnose else {}
        error = (chosen - action).square() if action.is_floating_point() else chosen != action
        figures |= {"action_error": error, "data_return": returns}
        return {f"held_out/{name}": value.float().mean().item() for name, value in figures.items()}

    def close(self) -> None:
        if self._player:
            self._player.close()
