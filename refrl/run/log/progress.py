"""The progress bar: return, speed and time left. In a log file, a plain line now and then."""

import sys
import time

from tqdm import tqdm

LAYOUT = "{percentage:3.0f}%{bar} {n_fmt}/{total_fmt}{postfix}, {rate_noinv_fmt}, {remaining} left"
SECONDS_BETWEEN_LINES = 10


class Progress:
    def __init__(self, total: int, step: int) -> None:
        self._total, self._step, self._time = total, step, time.monotonic()
        self._returns: dict[str, float] = {}
        self._bar = None
        if sys.stderr.isatty() or "ipykernel" in sys.modules:  # a notebook redraws a line too
            layout = LAYOUT.replace("{bar}", "|{bar}|")
            self._bar = tqdm(
                total=total, initial=step, unit=" steps", unit_scale=True, bar_format=layout,
                mininterval=0.25, smoothing=0.1, dynamic_ncols=True,
            )  # fmt: skip

    def show_return(self, name: str, value: float) -> None:
        self._returns[name] = value
        if self._bar is not None:
            self._bar.set_postfix_str(self._postfix(), refresh=False)

    def _postfix(self) -> str:
        return ", ".join(f"{name} {value:,.1f}" for name, value in self._returns.items())

    def update(self, step: int) -> None:
        step = min(step, self._total)  # the last step of all environments may pass the budget
        if self._bar is not None:
            self._bar.update(step - self._bar.n)
        elif (
            elapsed := time.monotonic() - self._time
        ) > SECONDS_BETWEEN_LINES or step >= self._total:
            line = tqdm.format_meter(
                step, self._total, elapsed, unit=" steps", unit_scale=True, initial=self._step,
                bar_format=LAYOUT.replace("{bar}", ""), postfix=self._postfix(),
            )  # fmt: skip
            print(line, file=sys.stderr, flush=True)
            self._step, self._time = step, time.monotonic()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
