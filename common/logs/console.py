"""Progress on the console: a bar on a terminal, and plain lines elsewhere."""

import math
import sys
import time
from collections.abc import Mapping

from tqdm import tqdm

_PLAIN_LINE_INTERVAL_S = 10.0


class Progress:
    """Shows how far some work has come, its status and the time left, on standard error."""

    def __init__(self, label: str, start: float = 0.0) -> None:
        self._label, self._start, self._started = label, start, time.monotonic()
        self._last_line = self._started
        layout = "{desc} {percentage:3.0f}%|{bar}|{postfix}"
        self._bar = tqdm(total=1.0, desc=label, bar_format=layout, dynamic_ncols=True) if sys.stderr.isatty() else None

    def show(self, share: float, status: str = "", force: bool = False) -> None:
        now = time.monotonic()
        interval_s = _PLAIN_LINE_INTERVAL_S if self._bar is None else 0.2
        if now - self._last_line < interval_s and not force:
            return
        self._last_line = now
        left_s = (now - self._started) * (1 - share) / (share - self._start) if share > self._start else math.inf
        left = f"{tqdm.format_interval(left_s)} left" if math.isfinite(left_s) else ""
        text = ", ".join(part for part in (status, left) if part)
        if self._bar is None:
            print(f"{self._label} {share:4.0%}  {text}", file=sys.stderr, flush=True)
        else:
            self._bar.n = share
            self._bar.set_postfix_str(text)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def training_status(row: Mapping[str, float]) -> str:
    """The main figures of a log row, for a progress bar."""
    status = f"{row['global_step']:,} steps"
    if "steps_per_s" in row:
        status += f", {row['steps_per_s']:,.0f}/s"
    if "success_rate" in row:
        status = f"success {row['success_rate']:.2f}, {status}"
    elif "episode/return" in row:
        status = f"return {row['episode/return']:.4g}, {status}"
    if "validation/success_rate" in row:
        status += f", validation {row['validation/success_rate']:.2f}"
    return status
