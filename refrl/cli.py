"""The `refrl` command. Each subcommand imports what it needs only when it runs."""

import argparse
import math
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from refrl.base import catalog
from refrl.base.errors import InputError, no_exit
from refrl.launch.messages import exit_status


def _number(kind: type, least: float) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not (least <= value < math.inf and (kind is float or value.is_integer())):
            expected = "a whole number" if kind is int else "a number"
            raise argparse.ArgumentTypeError(f"{text} is not {expected} from {least}")
        return kind(value)

    return parse


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="refrl",
        description="Reference implementations of reinforcement-learning algorithms.",
        epilog="A first run: refrl train ppo env=cartpole",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    train = commands.add_parser("train", help="train an agent")
    train.add_argument("algorithm", help="a name from `refrl list`, or the path of a script")
    train.add_argument(
        "overrides", nargs=argparse.REMAINDER, help="KEY=VALUE; --help lists the keys"
    )

    commands.add_parser("list", help="list the algorithms and the task presets")

    on_a_run = argparse.ArgumentParser(add_help=False)
    on_a_run.add_argument("run", type=_path, help="a run folder, or a checkpoint in one")
    on_a_run.add_argument("--best", action="store_true", help="the best policy, not the last")
    other_task = "env.KEY=VALUE after the run changes its task."

    evaluate = commands.add_parser(
        "eval", parents=[on_a_run], help="score a trained policy", epilog=other_task
    )
    evaluate.add_argument("--episodes", type=_number(int, 1), help="default: as in the run")
    evaluate.add_argument("--seed", type=_number(int, 0), help="default: that of the run's score")
    evaluate.add_argument("--video", type=_path, metavar="FILE", help="film the first episode")
    evaluate.add_argument("--json", action="store_true", help="print the result as JSON")

    purpose = "record a Minari dataset from a trained policy"
    collect = commands.add_parser("collect", parents=[on_a_run], help=purpose, epilog=other_task)
    collect.add_argument("--frames", type=_number(int, 1), required=True)
    collect.add_argument("--dataset-id", required=True, metavar="ID", help="such as mine/hopper-v0")
    collect.add_argument(
        "--noise", type=_number(float, 0), default=0.0, metavar="X",
        help="Gaussian deviation in half action ranges, or the share of random discrete actions",
    )  # fmt: skip
    collect.add_argument("--seed", type=_number(int, 0), default=0)
    collect.add_argument(
        "--checkpoints", type=_number(int, 1), metavar="N",
        help="mix the policies of the run's last N checkpoints, in equal shares of the frames",
    )  # fmt: skip

    export = commands.add_parser("export", parents=[on_a_run], help="write a policy as ONNX")
    export.add_argument("--onnx", type=_path, required=True, metavar="FILE")

    report = commands.add_parser("report", help="curves and a score table from many runs")
    report.add_argument("folders", type=_path, nargs="+", metavar="FOLDER")
    report.add_argument("--out", type=_path, required=True, metavar="FOLDER")
    report.add_argument("--metric", default="eval/return", metavar="NAME", help="a logged column")
    report.add_argument(
        "--smooth", type=_number(int, 1), default=1, metavar="N",
        help="draw the mean of each curve's last N points; scores stay as they are",
    )  # fmt: skip
    report.add_argument(
        "--ignore", action="append", default=[], metavar="KEY",
        help="merge groups that differ only in this key, or in `script`; may be repeated",
    )  # fmt: skip
    return parser


def _list() -> None:
    print(f"Algorithms (refrl train NAME), in {catalog.ALGORITHMS}:")
    for name, script in catalog.scripts().items():
        print(f"  {name:<14}{catalog.describe(script)}")
    print("\nTask presets (env=NAME; for any other Gymnasium id, env.name=ID):")
    for name, task in catalog.task_presets().items():
        print(f"  {name:<14}{task}")


def _dispatch(arguments: Sequence[str]) -> None:
    parser = _parser()
    args, overrides = parser.parse_known_args(arguments)
    if overrides and (args.command not in ("eval", "collect") or overrides[0].startswith("-")):
        parser.error(f"unrecognized arguments: {' '.join(overrides)}")
    if args.command == "list":
        _list()
    elif args.command == "train":
        # Before torch loads. Its idle threads would spin on the cores that simulators need.
        if "OMP_WAIT_POLICY" not in os.environ:
            os.environ.setdefault("GOMP_SPINCOUNT", "10000")
        script = catalog.load_script(catalog.find_script(args.algorithm))
        if not hasattr(script, "main"):
            raise InputError(f"{args.algorithm} has no function `main`.")
        script.main(args.overrides)
    elif args.command == "eval":
        from refrl.tools.eval import evaluate

        with no_exit():
            evaluate(
                args.run, args.best, overrides, args.episodes, args.seed, args.video, args.json
            )
    elif args.command == "collect":
        from refrl.tools.collect import collect

        with no_exit():
            collect(
                args.run, args.best, overrides, args.frames, args.dataset_id, args.noise, args.seed,
                args.checkpoints,
            )  # fmt: skip
    elif args.command == "export":
        from refrl.tools.to_onnx import export_onnx

        export_onnx(args.run, args.onnx, args.best)
    else:
        from refrl.tools.report import write_report
        from refrl.tools.report.view import View

        ignored = [key.strip() for keys in args.ignore for key in keys.split(",")]
        write_report(args.folders, args.out, View(args.metric, args.smooth, ignored))


def main(arguments: Sequence[str] | None = None) -> None:
    given = sys.argv[1:] if arguments is None else arguments
    if status := exit_status(lambda: _dispatch(given or ["--help"])):
        raise SystemExit(status)
