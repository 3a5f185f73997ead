"""The score table in Markdown and in LaTeX."""

import re
import unicodedata

from refrl.tools.report.findings import Findings
from refrl.tools.report.groups import split
from refrl.tools.report.statistics import METHOD
from refrl.tools.report.text import interval, number, printable, spread

GREEK = """alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma
    tau upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega pm times leq
    geq infty to cdot approx"""
LETTERS = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ±×≤≥∞→·≈"  # noqa: RUF001
# Each is known to plain pdflatex. A bracket or a star would be read as an option of `\\`.
TEX = {
    **{char: f"\\{char}" for char in "%&#_${}"},
    **{char: f"{{{char}}}" for char in "[]*-!?'"},
    **{char: f"$\\{name}$" for char, name in zip(LETTERS, GREEK.split(), strict=True)},
    **{"\\": "$\\backslash$", "~": "$\\sim$", "^": "\\^{}", "`": "\\`{}", '"': '\\texttt{"}'},
    **{"<": "$<$", ">": "$>$", "|": "$|$", "\N{MICRO SIGN}": "$\\mu$"},
    **{"\N{EN DASH}": "--", "\N{EM DASH}": "---"},
}


def paper_files(findings: Findings) -> dict[str, str]:
    metric = printable(findings.view.metric)
    head = ["Task", "Method", "Runs", "Mean ± std", "IQM", "95% interval of the IQM"]
    tasks = [
        [
            (
                [printable(task), printable(group.label)],
                [
                    _count(len(group.scores), len(group.runs)),
                    spread(group.estimate.mean, group.estimate.std),
                    number(group.estimate.iqm),
                    interval(group.estimate.iqm_low, group.estimate.iqm_high),
                ],
            )
            for group in groups
        ]
        for task, groups in split(findings.groups, lambda group: group.task).items()
    ]
    notes = [f"Scores: the last {metric} of each finished run. Intervals: {METHOD}."]
    notes += [printable(str(flag)) for flag in findings.flags]

    rows = [head, [*["---"] * 2, *["--:"] * 4]]
    rows += [[*map(_markdown, names), *figures] for task in tasks for names, figures in task]
    markdown = [f"| {' | '.join(row)} |" for row in rows] + [
        "",
        *(f"- {_markdown(n)}" for n in notes),
    ]

    tex = ["% Needs \\usepackage{booktabs}.", *(f"% {note}" for note in notes)]
    tex += ["\\begin{tabular}{llrrrr}", "\\toprule", " & ".join(map(_tex, head)) + " \\\\"]
    for task in tasks:
        tex.append("\\midrule")
        for names, figures in task:
            formulas = [figure and "$" + figure.replace("±", "\\pm") + "$" for figure in figures]
            tex.append(" & ".join([*map(_tex, names), *formulas]) + " \\\\")
    tex += ["\\bottomrule", "\\end{tabular}"]
    return {"scores.md": "\n".join(markdown) + "\n", "scores.tex": "\n".join(tex) + "\n"}


def _count(counted: int, found: int) -> str:
    return str(counted) if counted == found else f"{counted}/{found}"


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$]|:(?=//)|^[-+#]|(?<=^\d)\.)", r"\\\1", text)


def _tex(text: str) -> str:
    escaped = "".join(TEX.get(char) or _letter(char) for char in unicodedata.normalize("NFC", text))
    return re.sub(r"(?<=\w)\{-\}(?=\w)", "-", escaped)  # alone, a hyphen forms no ligature


def _letter(char: str) -> str:
    """What pdflatex would stop at is shown by its code point."""
    parts = unicodedata.normalize("NFD", char)
    is_latin = ord(char) < 0x180 and parts[0].isascii() and "\N{COMBINING OGONEK}" not in parts
    return char if is_latin or char in "ßøØæÆœŒłŁ" else f"U+{ord(char):04X}"
