"""`refrl eval`: a trained policy's score, and a film of it."""

import json
from contextlib import closing
from pathlib import Path

from refrl.base.run_folder import read_summary
from refrl.base.seeds import derive_seed, final_evaluation_seed
from refrl.policy.player import episode_metrics
from refrl.tools.open_run import open_player
from refrl.tools.stored import run_folder_of


def evaluate(
    path: Path,
    best: bool,
    overrides: list[str],
    episodes: int | None,
    seed: int | None,
    video: Path | None,
    as_json: bool,
) -> None:
    policy, player, cfg = open_player(path, best, overrides, video is not None, episodes or 0)
    folder = run_folder_of(path)
    if seed is None:
        seed = final_evaluation_seed(cfg.seed)
        if best:
            seed = read_summary(folder).get("best_seed", derive_seed(cfg.seed, "best evaluation"))
    with closing(player):
        played = player.evaluate(policy, cfg.eval.episodes, seed, cfg.eval.epsilon, video)
    metrics = episode_metrics("eval", played)
    mean, std = metrics["eval/return"], metrics["eval/return_std"]
    log = folder / "metrics.csv"  # once a task has shown the flag, its absence is a failure
    shown = (
        not overrides and log.exists() and b"/success_rate" in log.read_bytes().split(b"\n", 1)[0]
    )
    success = metrics.get("eval/success_rate", 0.0 if shown else None)
    info = {key: metrics[f"eval/info/{key}"] for key in played[0].info}
    if as_json:
        result = {
            "env": cfg.env.name,
            "episodes": len(played),
            "seed": seed,
            "eval_return_mean": mean,
            "eval_return_std": std,
            "success_rate": success,
            "info": info,
            "returns": [episode.score for episode in played],
            "lengths": [episode.length for episode in played],
        }
        print(json.dumps(result))
        return
    print(f"Score: {mean:.1f} +- {std:.1f} over {len(played)} episodes of {cfg.env.name}")
    if success is not None:
        print(f"Success rate: {success:.0%}")
    for key, total in info.items():
        print(f"info/{key}: {total:.4g}")
    if video:
        print(f"Video: {video}")
