"""The score table as plain text."""

from refrl.tools.report.comparisons import ENOUGH_RUNS
from refrl.tools.report.findings import Findings
from refrl.tools.report.statistics import METHOD
from refrl.tools.report.text import interval, number, printable, spread

MAX_LISTED, MAX_LABEL = 20, 60


def score_table(findings: Findings) -> str:
    rows = [["#", "task", "group", "runs", "mean ± std", "IQM", "IQM interval", "published"]]
    cut = []
    for group in findings.groups:
        if len(label := printable(group.label)) > MAX_LABEL:  # it would widen every row
            label = label[: MAX_LABEL - 3] + "..."
            cut.append(f"{group.number}: {group.label}")
        score, published = group.estimate, findings.published[group]
        names = [str(group.number), printable(group.task), label]
        scores = [f"{len(group.scores)}/{len(group.runs)}", spread(score.mean, score.std)]
        iqm = [number(score.iqm), interval(score.iqm_low, score.iqm_high)]
        theirs = "".join(f"{number(best.mean)} by {best.caption}" for best in published[:1])
        rows.append([*names, *scores, *iqm, theirs])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    lines += ["", f"Scores: the last {printable(findings.view.metric)}. Intervals: {METHOD}."]
    if doubtful := sum(bool(pair.note) for pair in findings.comparisons):
        lines.append(
            f"Too few seeds to compare {doubtful} of {len(findings.comparisons)} pairs: "
            f"run at least {ENOUGH_RUNS} in each group."
        )
    lines += _listed("Groups in full", cut)
    lines += _listed("Flags", [str(flag) for flag in findings.flags])
    left_out = [
        ": ".join(filter(None, [str(run.folder), run.outcome, run.problem]))
        for run in findings.left_out
    ]
    return "\n".join(lines + _listed("Not counted", left_out))


def _listed(title: str, items: list[str]) -> list[str]:
    lines = [f"  {printable(item)}" for item in items[:MAX_LISTED]]
    if len(items) > MAX_LISTED:
        lines.append(f"  and {len(items) - MAX_LISTED} more, in report.html")
    return ["", f"{title}:", *lines] if lines else []
