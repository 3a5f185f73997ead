"""The measurements as Markdown: speed; start-up, compilation and memory; and the profile."""

from dataclasses import dataclass, field
from statistics import median

from .floor import flops_per_step
from .install import PEERS
from .measure import Measurement
from .rows import OURS, OURS_BF16, OURS_TWO_THREADS, ROWS


@dataclass
class Results:
    processor: str
    packages: dict[str, list[str]]
    product_flops_per_second: float = 0.0
    cold_compile_seconds: dict[str, float | None] = field(default_factory=dict)
    time_shares: dict[str, dict[str, float]] = field(default_factory=dict)
    measurements: list[Measurement] = field(default_factory=list)

    def median(self, row: str, side: str, figure: str) -> float | None:
        values = [getattr(m, figure) for m in self.measurements if (m.row, m.side) == (row, side)]
        return median(values) if values else None


def markdown(results: Results) -> str:
    names = list(dict.fromkeys(measurement.row for measurement in results.measurements))
    parts = [
        f"Frames per second (updates for IQL and CQL) on one core of {results.processor}: medians.",
        _table({name: _speed(results, name) for name in names}),
        _table({name: _costs(results, name) for name in names}),
    ]
    if results.time_shares:
        parts.append(_table({name: _percents(each) for name, each in results.time_shares.items()}))
    if results.product_flops_per_second:
        parts.append(f"The floor is at {results.product_flops_per_second / 1e9:.0f} GFLOP/s.")
    parts.append("\n".join(f"- {side}: {', '.join(p)}" for side, p in results.packages.items()))
    return "\n\n".join(parts)


def _speed(results: Results, name: str) -> dict[str, str]:
    row = ROWS[name]
    ours = results.median(name, OURS, "steps_per_second")
    assert ours is not None
    cells = {OURS: _number(ours)}
    for side, peer in PEERS.items():
        theirs = results.median(name, side, "steps_per_second")
        cells[peer.title] = _number(theirs)
        cells[f"Ratio to {peer.title}"] = (
            f"{ours / theirs:.2f}x (target {row.targets[side]:g}x)" if theirs else ""
        )
    share = ""
    if flops := flops_per_step(row):
        share = f"{ours * flops / results.product_flops_per_second:.0%}"
        if row.floor_target:
            share += f" (target {row.floor_target:.0%})"
    cells["Share of the floor"] = share
    for side in (OURS_BF16, OURS_TWO_THREADS):
        cells[side] = _number(results.median(name, side, "steps_per_second"))
    return cells


def _costs(results: Results, name: str) -> dict[str, str]:
    cold = results.cold_compile_seconds.get(name)
    # Only after a cold run is the cache known to have been filled.
    cached = None if cold is None else results.median(name, OURS, "compile_seconds")
    figures = {
        "Start-up, s": results.median(name, OURS, "startup_seconds"),
        "Compile cold, s": cold,
        "Compile cached, s": cached,
        f"{OURS} peak, MB": results.median(name, OURS, "peak_megabytes"),
    }
    for side, peer in PEERS.items():
        figures[f"{peer.title} peak, MB"] = results.median(name, side, "peak_megabytes")
    return {heading: _number(figure) for heading, figure in figures.items()}


def _percents(shares: dict[str, float]) -> dict[str, str]:
    return {part: f"{share:.0%}" if share else "" for part, share in shares.items()}


def _number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}"


def _table(cells: dict[str, dict[str, str]]) -> str:
    """A line for each row, and a column for each heading with anything under it."""
    headings = [h for h in next(iter(cells.values())) if any(line[h] for line in cells.values())]
    lines = [["", *headings], ["---"] + ["---:"] * len(headings)]
    lines += [[ROWS[name].title, *(line[h] for h in headings)] for name, line in cells.items()]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
