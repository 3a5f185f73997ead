"""Writing the report's files."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from refrl.base.errors import InputError
from refrl.base.files import replacing
from refrl.tools.report.curves import learning_curve
from refrl.tools.report.findings import examine
from refrl.tools.report.groups import group_runs
from refrl.tools.report.page import page
from refrl.tools.report.paper import paper_files
from refrl.tools.report.plot import render
from refrl.tools.report.runs import SavedRun, find_runs
from refrl.tools.report.tables import csv_files
from refrl.tools.report.terminal import score_table
from refrl.tools.report.text import printable
from refrl.tools.report.view import View


def write_report(folders: Sequence[Path], out: Path, view: View | None = None) -> None:
    """Report on all runs at or below the folders: write the files in `out` and print the scores."""
    out = out.expanduser()
    findings = examine(find_runs(folders), view)
    png, pdf = render(findings.curves, ["png", "pdf"])
    contents = {"report.html": page(findings, png).encode(), "curves.png": png, "curves.pdf": pdf}
    texts = csv_files(findings) | paper_files(findings)
    contents |= {name: text.encode() for name, text in texts.items()}
    _save(out, contents)
    print(score_table(findings))
    print("\nWrote:", *(f"  {printable(str(out / name))}" for name in contents), sep="\n")


def draw_curves(runs: Sequence[SavedRun], path: Path) -> None:
    """Draw the learning curves of the runs, grouped as in a report, into a PNG file."""
    curves = [curve for group in group_runs(runs) if (curve := learning_curve(group, View()))]
    _save(path.parent, {path.name: render(curves, ["png"])[0]})


def _save(folder: Path, contents: Mapping[str, bytes]) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in contents.items():
            with replacing(folder / name) as file:
                file.write(content)
    except OSError as error:
        cause = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(f"Cannot write in {folder}: {cause}. Choose another folder.") from error
