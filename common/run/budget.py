"""The one place that decides how far a run has come and when it stops."""

import collections
import time

from common import ranks

_VALIDATION_SHARE = 0.04
_EXIT_S = 4.0
"""Time kept back for the last checkpoint, the curves and Python's exit."""


class Budget:
    """A run's steps, or with `minutes` its wall time. `progress` and `spent` change only in `advance`."""

    def __init__(
        self,
        total_steps: int,
        minutes: float | None,
        started: float,
        steps: int = 0,
        earlier_s: float = 0.0,
        finished: bool = False,
    ) -> None:
        self.steps = steps
        self.validation_allowance = _VALIDATION_SHARE * (total_steps if minutes is None else 60 * minutes)
        """What one validation may take, in the budget's own unit: steps or seconds."""
        self.closing_s = 0.0 if minutes is None else self.validation_allowance
        """How long the final validation is expected to take."""
        self._total_steps, self._limit_s = total_steps, None if minutes is None else 60 * minutes
        self._origin = started - earlier_s
        self._iteration_s: collections.deque[float] = collections.deque([0.0], maxlen=4)
        self.progress, self.spent = 0.0, False
        self._decide()
        # However slow the start was, a run that has not finished gets one iteration and its final validation.
        self.spent = self.spent and finished

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self._origin

    @property
    def iteration_s(self) -> float:
        """How long the next iteration may take."""
        return max(self._iteration_s)

    def advance(self, steps: int, duration_s: float) -> None:
        self.steps += steps
        self._iteration_s.append(duration_s)
        self._decide()

    def _decide(self) -> None:
        if self._limit_s is None:
            self.progress = min(self.steps / self._total_steps, 1.0)
            self.spent = self.steps >= self._total_steps
        else:
            usable_s = max(self._limit_s - 1.25 * self.closing_s - _EXIT_S, 1e-3)
            self.progress = min(self.elapsed_s / usable_s, 1.0)
            self.spent = self.elapsed_s + self.iteration_s >= usable_s
            self.progress, self.spent = ranks.gather((self.progress, self.spent))[0]


def stage_progress(progress: float, start: float, end: float) -> float:
    """How far through its own share of the budget a stage is."""
    return min(max((progress - start) / max(end - start, 1e-9), 0.0), 1.0)
