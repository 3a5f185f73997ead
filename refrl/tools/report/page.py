"""report.html: one file that loads nothing and runs nothing."""

import base64
import html
from collections.abc import Iterable, Mapping, Sequence
from importlib.resources import files
from itertools import zip_longest
from string import Template

from refrl.tools.report.findings import Findings
from refrl.tools.report.groups import Group, script_name, setting, split
from refrl.tools.report.runs import SavedRun
from refrl.tools.report.statistics import METHOD, Estimate
from refrl.tools.report.text import interval, number, printable, spread

_ESTIMATE = ("Mean ± std", "Interval of the mean", "IQM", "Interval of the IQM")
_NUMERIC = {"#", "Budget", "Runs", "Seed", "Seeds", "Step", "Score", "Seconds", "Published"}


def page(findings: Findings, png: bytes) -> str:
    template = files("refrl.tools.report").joinpath("page.html").read_text(encoding="utf-8")
    flags = "".join(f"<li>{_escape(flag)}</li>" for flag in findings.flags)
    return Template(template).substitute(
        runs=len(findings.runs),
        counted=len(findings.runs) - len(findings.left_out),
        groups=len(findings.groups),
        flags=flags and f'<h2>Flags</h2><ul class="flags">{flags}</ul>',
        method=METHOD,
        metric=_escape(findings.view.metric),
        scores=_scores(findings),
        across_tasks=_across_tasks(findings),
        png=base64.b64encode(png).decode(),
        published=_published(findings),
        left_out=_runs(findings.left_out),
        details="\n".join(map(_details, findings.groups)),
    )


def _scores(findings: Findings) -> str:
    def row(group: Group) -> list[object]:
        budget, counted = group.first.budget, f"{len(group.scores)}/{len(group.runs)}"
        cells: list[object] = [group.number, group.label, budget and f"{budget:,}", counted]
        cells += _estimate(group.estimate)
        for best in findings.published[group][:1]:
            cells += [number(best.mean), best.caption]
        return cells

    tasks = split(findings.groups, lambda group: group.task)
    sections = {task: list(map(row, groups)) for task, groups in tasks.items()}
    return _table(["#", "Group", "Budget", "Runs", *_ESTIMATE, "Published", "By"], sections)


def _across_tasks(findings: Findings) -> str:
    sections = {
        ", ".join(tasks): [
            [row.label, row.script, row.runs, *_estimate(row.estimate)] for row in rows
        ]
        for tasks, rows in split(findings.aggregates, lambda row: row.tasks).items()
    }
    return _table(["Method", "Script", "Runs", *_ESTIMATE], sections)


def _published(findings: Findings) -> str:
    # Variants of one algorithm have the same published scores, which are listed once for all.
    matched = [group for group in findings.groups if findings.published[group]]
    sections = {}
    for (task, scores), groups in split(
        matched, lambda group: (group.task, tuple(findings.published[group]))
    ).items():
        run = groups[0].first
        ours = ", ".join(
            f"{number(group.estimate.mean) or 'no score'} (group {group.number})"
            for group in groups
        )
        sections[f"{run.algorithm} on {task}. Ours: {ours}"] = [
            [spread(s.mean, s.std), s.seeds, s.origin, s.task, s.metric, s.source] for s in scores
        ]
    return _table(["Published", "Seeds", "By", "Task version", "Metric", "Source"], sections)


def _details(group: Group) -> str:
    run = group.first
    settings = " ".join(
        f"<code>{_escape(setting(run.settings, key))}</code>" for key in run.settings
    )
    title = _escape(f"{group.number}. {group.label} on {group.task}")
    script = _escape(script_name(run) or "unknown")
    return (
        f"<details><summary>{title}</summary>{_runs(group.runs)}"
        f"<p>Script <code>{script}</code></p><p>{settings}</p></details>"
    )


def _runs(runs: Sequence[SavedRun]) -> str:
    rows = [
        [r.folder, r.seed, r.outcome, r.step, number(r.score), number(r.seconds), r.problem]
        for r in runs
    ]
    return _table(["Folder", "Seed", "Status", "Step", "Score", "Seconds", "Problem"], {"": rows})


def _estimate(score: Estimate) -> list[str]:
    return [
        spread(score.mean, score.std),
        interval(score.mean_low, score.mean_high),
        number(score.iqm),
        interval(score.iqm_low, score.iqm_high),
    ]


def _table(header: Sequence[str], sections: Mapping[str, Sequence[Sequence[object]]]) -> str:
    """A table whose rows come in sections, each under its title if it has one."""
    if not any(sections.values()):
        return "<p>None.</p>"
    classes = [' class="number"' if name in {*_NUMERIC, *_ESTIMATE} else "" for name in header]

    def line(tag: str, cells: Iterable[object]) -> str:
        pairs = zip_longest(classes, cells)
        return f"<tr>{''.join(f'<{tag}{c}>{_escape(cell)}</{tag}>' for c, cell in pairs)}</tr>"

    lines = [line("th", header)]
    for title, rows in sections.items():
        if title:
            lines.append(
                f'<tr class="title"><th colspan="{len(header)}">{_escape(title)}</th></tr>'
            )
        lines += [line("td", row) for row in rows]
    return '<div class="scroll"><table>' + "\n".join(lines) + "</table></div>"


def _escape(value: object) -> str:
    return "" if value is None else html.escape(printable(str(value)))
