"""Copies the finished rows of the cpu suite to results/, and rewrites the docs' tables from there.

What it keeps of a run is still a folder that `refrl report` reads.
"""

import argparse
import csv
import math
import re
import shutil
from dataclasses import replace
from pathlib import Path
from statistics import fmean, median, stdev

from reproduce import Row, load_suite

from refrl.base.run_folder import read_summary
from refrl.tools.report import SavedRun, draw_curves, find_runs
from refrl.tools.report.published import Published, published_scores

ROOT = Path(__file__).resolve().parent.parent
RESULTS = ROOT / "results"
COLUMNS = ["step", "time/seconds", "eval/return", "train/return"]
POINTS = 100
HEADLINE = ("Hopper-v4", 1_000_000)  # the task and budget of the README's picture
# The published scores that the tables show, by a part of their source.
SOURCES = {
    "sfujim/TD3": "the authors",
    "openai/baselines": "OpenAI baselines",
    "(PPO paper)": "the PPO paper's plot",
    "sony/nnabla-rl": "nnabla-rl",
    "dojeon-ai/SimbaV2": "SimbaV2's baselines",
    "stable-baselines3-contrib docs/modules/qrdqn": "Stable-Baselines3",
    "vwxyzjn/cleanrl docs/benchmark": "CleanRL",
    "vwxyzjn/cleanrl docs/rl-algorithms/dqn": "CleanRL",
    "vwxyzjn/cleanrl docs/rl-algorithms/pqn": "CleanRL",
}
GENERATED = re.compile(r"(?<=<!-- results -->\n).*?(?=<!-- end -->)", re.DOTALL)
Finished = list[tuple[Row, list[SavedRun]]]


def keep_run(source: Path, target: Path, steps: int) -> None:
    """Every evaluation, and the training return averaged over each hundredth of the run."""
    target.mkdir(parents=True, exist_ok=True)
    for name in ("summary.json", "config.yaml"):
        shutil.copyfile(source / name, target / name)
    with (source / "metrics.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    lines, returns, written = [",".join(COLUMNS)], [], 0
    for row in rows:
        returns += [float(row["train/return"])] if row.get("train/return") else []
        point = int(row["step"]) * POINTS // steps
        if point > written or row.get("eval/return"):
            values = [
                row["time/seconds"],
                row.get("eval/return"),
                fmean(returns) if returns else "",
            ]
            cells = ["" if value in ("", None) else f"{float(value):.1f}" for value in values]
            lines.append(",".join([row["step"], *cells]))
            returns, written = [], point
    (target / "metrics.csv").write_text("\n".join(lines) + "\n", encoding="utf-8")


def training_return(run: SavedRun) -> float | None:
    """Over the last twentieth of the run, which is what CleanRL's figures are nearest to."""
    with (run.folder / "metrics.csv").open(encoding="utf-8", newline="") as file:
        rows = [row for row in csv.DictReader(file) if int(row["step"]) > 0.95 * (run.step or 0)]
    returns = [float(row["train/return"]) for row in rows if row["train/return"]]
    return fmean(returns) if returns else None


def figure(mean: float, std: float | None = None) -> str:
    """Whole points, except for scores as small as Pong's."""
    digits = 1 if abs(mean) < 50 else 0
    return " ± ".join(f"{value:z,.{digits}f}" for value in (mean, std) if value is not None)


def spread(scores: list[float]) -> str:
    return figure(fmean(scores), stdev(scores) if len(scores) > 1 else None) if scores else ""


def falls_short(scores: list[float], theirs: Published) -> bool:
    """By more than two pooled standard deviations. A side with no spread adds nothing to it."""
    sides = [(len(scores) - 1, stdev(scores))] if len(scores) > 1 else []
    if theirs.std is not None and theirs.seeds:
        sides.append((theirs.seeds - 1, theirs.std))
    freedom = sum(count for count, _ in sides)
    pooled = math.sqrt(sum(count * std**2 for count, std in sides) / max(freedom, 1))
    return theirs.mean - fmean(scores) > 2 * pooled


def comparisons(run: SavedRun, scores: list[float]) -> str:
    rivals = [
        (name, theirs)
        for theirs in published_scores(run)
        for part, name in SOURCES.items()
        if part in theirs.source
    ]
    if (data := read_summary(run.folder).get("dataset_return")) is not None:
        rivals.append(("the data's own return", Published(data, None, None, run.env, "", "", "")))
    parts = []
    for name, theirs in rivals:
        verdict = ", **not reached**" if falls_short(scores, theirs) else ""
        parts.append(f"{figure(theirs.mean, theirs.std)} ({name}{verdict})")
    return "; ".join(parts)


def score_table(finished: Finished) -> str:
    lines = [
        "| Algorithm | Task | Steps | Seeds | Score | Training return | Published |",
        "|---|---|--:|--:|--:|--:|---|",
    ]
    for row, runs in finished:
        scores = [run.score for run in runs if run.score is not None]
        training = [value for run in runs if (value := training_return(run)) is not None]
        name = f"{row.script} {runs[0].preset}".strip()
        task = runs[0].dataset or runs[0].env
        cells = [f"`{name}`", task, f"{row.steps:,}", str(len(runs)), spread(scores)]
        lines.append(f"| {' | '.join([*cells, spread(training), comparisons(runs[0], scores)])} |")
    return "\n".join(lines)


def record_table(finished: Finished) -> str:
    lines = [
        "| Row | Score of each seed | Minutes a run | Processor | Commit |",
        "|---|---|--:|---|---|",
    ]
    for row, runs in finished:
        scores = ", ".join(f"{run.score:.0f}" for run in runs)
        minutes = median(run.seconds or 0 for run in runs) / 60
        hardware = ", ".join(sorted({run.hardware for run in runs}))
        commits = ", ".join(sorted({run.commit for run in runs}))
        lines.append(f"| `{row.name}` | {scores} | {minutes:.1f} | {hardware} | {commits} |")
    return "\n".join(lines)


def as_one(runs: list[SavedRun]) -> list[SavedRun]:
    """A row is one curve, even if its script gained a key between two of its seeds."""
    runs = sorted(runs, key=lambda run: run.seed or 0)  # seed_10 is found before seed_2
    return [replace(run, settings=runs[-1].settings, scripts=runs[-1].scripts) for run in runs]


def finished_rows() -> Finished:
    rows = [row for row in load_suite("cpu") if not row.remaining(RESULTS)]
    return [(row, as_one(find_runs([RESULTS / row.name]))) for row in rows]


def benchmarks_of(finished: Finished, script: str | None = None) -> Finished:
    """A row that only makes a dataset has no score to compare."""
    return [
        (row, runs) for row, runs in finished if script in (None, row.script) and not row.collect
    ]


def sections(finished: Finished) -> dict[Path, str]:
    """The generated part of each page."""
    done = {row.name for row, _ in finished}
    missing = [f"`{row.name}`" for row in load_suite("cpu") if row.name not in done]
    whole = [score_table(benchmarks_of(finished)), record_table(finished)]
    whole += [f"Rows of the suite that have not been run: {', '.join(missing)}."] * bool(missing)
    pages = {ROOT / "docs" / "results.md": "\n\n".join(whole)}
    for page in ROOT.glob("sota-implementations/*/README.md"):
        name = page.parent.name
        own = benchmarks_of(finished, name)
        picture = f"![Learning curves](../../results/{name}.png)"
        pages[page] = (
            f"{score_table(own)}\n\n{picture}" if own else "No benchmark has been run with it yet."
        )
    return {page: f"\n{text}\n\n" for page, text in pages.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the --out of reproduce.py cpu")
    out = parser.parse_args().out
    if not out.is_dir():
        parser.error(f"{out} is not a folder")
    for row in load_suite("cpu"):
        for seed in range(0 if row.remaining(out) else row.seeds):
            place = Path(row.name, f"seed_{seed}")
            keep_run(out / place, RESULTS / place, row.steps)
    finished = finished_rows()
    for script in {row.script for row, _ in benchmarks_of(finished)}:
        runs = [run for _, runs in benchmarks_of(finished, script) for run in runs]
        draw_curves(runs, RESULTS / f"{script}.png")
    if runs := [run for _, runs in finished for run in runs if (run.env, run.budget) == HEADLINE]:
        draw_curves(runs, RESULTS / "headline.png")
    for page, text in sections(finished).items():
        page.write_text(GENERATED.sub(text, page.read_text(encoding="utf-8")), encoding="utf-8")


if __name__ == "__main__":
    main()
