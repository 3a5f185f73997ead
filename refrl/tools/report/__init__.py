"""From run folders to score tables, learning curves and a page that holds them all."""

from refrl.tools.report.runs import SavedRun, find_runs
from refrl.tools.report.write import draw_curves, write_report

__all__ = ["SavedRun", "draw_curves", "find_runs", "write_report"]
