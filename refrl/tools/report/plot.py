"""The picture of the learning curves: a row for each task, against steps and against time."""

import io
import math
import textwrap
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from refrl.base.errors import import_extra
from refrl.tools.report.curves import TRAINING, Curve
from refrl.tools.report.groups import split
from refrl.tools.report.text import printable
from refrl.tools.report.view import EVALUATION

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's colours, which colour-blind readers can tell apart, and two of Tol's.
COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00"),
    *("#56b4e9", "#000000", "#882255", "#999933"),
)
GREY = "#c4c4c4"
STYLE: Any = {
    "font.size": 9,
    "text.parse_math": False,  # a name with dollar signs is not a formula
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#ececec",
    "legend.frameon": False,
    "legend.fontsize": 8,
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
}
# In inches. A fixed layout, because matplotlib's automatic ones draw everything twice.
WIDTH, ROW = 12.0, 3.2
DPI, MAX_PIXELS = 130, 30_000


def render(curves: Sequence[Curve], formats: Sequence[str]) -> list[bytes]:
    """The picture, once in each file format."""
    style = import_extra("matplotlib.style", "report", "Drawing learning curves")
    pictures = []
    with style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = _figure(curves)
        for kind in formats:
            file = io.BytesIO()
            figure.savefig(file, format=kind, dpi=min(DPI, MAX_PIXELS / figure.get_figheight()))
            pictures.append(file.getvalue())
    return pictures


def _figure(curves: Sequence[Curve]) -> "Figure":
    from matplotlib.figure import Figure

    tasks = split(curves, lambda curve: curve.group.task)
    figure = Figure(figsize=(WIDTH, ROW * len(tasks) or 1))
    if not tasks:
        figure.text(0.5, 0.5, "No run has logged a return.", ha="center", va="center")
    colour_of_label: dict[str, str] = {}
    for row, (task, members) in enumerate(tasks.items()):
        bottom, height = 1 - (row + 0.84) / len(tasks), 0.72 / len(tasks)
        by_step = figure.add_axes((0.07, bottom, 0.32, height))
        by_time = figure.add_axes((0.41, bottom, 0.32, height), sharey=by_step)
        title = _fit(task, 110, 1)
        by_step.set_title(title, loc="left", y=1.02, fontsize=11, fontweight="bold")
        _draw_task(by_step, by_time, members, _colours(members, colour_of_label))
    return figure


def _colours(curves: list[Curve], earlier: dict[str, str]) -> list[str]:
    """Colours for a task's best groups and grey for the rest. Labels keep theirs where they can."""

    def score(curve: Curve) -> float:
        return -math.inf if curve.group.estimate.mean is None else curve.group.estimate.mean

    best = {curve.group for curve in sorted(curves, key=score, reverse=True)[: len(COLOURS)]}
    groups = [curve.group for curve in curves if curve.group in best]
    free = sorted(COLOURS, key=list(earlier.values()).count)
    chosen = {}
    for group in sorted(groups, key=lambda group: group.label not in earlier):
        colour = earlier[group.label] if earlier.get(group.label) in free else free[0]
        free.remove(colour)
        chosen[group] = earlier[group.label] = colour
    return [chosen.get(curve.group, GREY) for curve in curves]


def _draw_task(by_step: "Axes", by_time: "Axes", curves: list[Curve], colours: list[str]) -> None:
    from matplotlib.lines import Line2D
    from matplotlib.ticker import EngFormatter, MaxNLocator

    unit, seconds = _time_unit(curves)
    handles, labels = [], []
    lines_each = min(4, 18 // min(len(curves), len(COLOURS)))
    for curve, colour in zip(curves, colours, strict=True):
        look: dict[str, Any] = {
            "color": colour,
            "linestyle": "-" if curve.finished else "--",
            "linewidth": 0.6 if colour == GREY else 1.5,
            "zorder": 1 if colour == GREY else 2,
            "marker": "o" if len(curve.steps) == 1 else "",
        }
        for axes, x in ((by_step, curve.steps), (by_time, curve.seconds / seconds)):
            axes.plot(x, curve.mean, **look)
            if colour != GREY:
                axes.fill_between(x, curve.low, curve.high, color=colour, alpha=0.18, linewidth=0)
        if colour != GREY:
            handles.append(Line2D([], [], **look))
            labels.append(_legend_entry(curve, lines_each))
    if GREY in colours:
        handles.append(Line2D([], [], color=GREY))
        labels.append(f"{colours.count(GREY)} more")
    by_time.legend(handles, labels, loc="upper left", bbox_to_anchor=(1.02, 1.1), labelspacing=0.4)
    names = {EVALUATION: "evaluation return", TRAINING: "training return"}
    metrics = " or ".join(sorted({names.get(curve.metric, curve.metric) for curve in curves}))
    smoothing = f"\n(mean of {curves[0].smooth} points)" * (curves[0].smooth > 1)
    by_step.set(xlabel="steps", ylabel=printable(metrics) + smoothing)
    by_step.xaxis.set_major_formatter(EngFormatter(sep=""))
    by_time.set_xlabel(f"wall-clock {unit}")
    by_time.tick_params(labelleft=False)
    for axes in (by_step, by_time):
        axes.set_xlim(left=0)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10]))


def _time_unit(curves: list[Curve]) -> tuple[str, int]:
    longest = max(np.nan_to_num(curve.seconds[-1]) for curve in curves)
    if longest > 3 * 3600:
        return "hours", 3600
    return ("minutes", 60) if longest > 3 * 60 else ("seconds", 1)


def _legend_entry(curve: Curve, lines: int) -> str:
    notes = [f"n={curve.runs.max()}"]
    if not curve.finished:
        notes.append("unfinished")
    if curve.metric == TRAINING:
        notes.append("training return")
    entry = f"{curve.group.number}. {curve.group.label}"
    ending = f" ({', '.join(notes)})"
    return _fit(entry + ending, 42, lines, placeholder="…" + ending)


def _fit(text: str, width: int, lines: int, placeholder: str = "…") -> str:
    return textwrap.fill(printable(text), width, max_lines=lines, placeholder=placeholder)
