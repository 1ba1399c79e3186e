"""Trying a policy on the full task during training, and deciding whether an earlier policy was better."""

import functools
import math
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from common.checkpoint import load_checkpoint
from common.config import RunConfig
from common.errors import notice
from common.logs.metrics import Metrics
from common.run.seeds import Stream, derive_seed, restore_torch_random_state, torch_random_state
from common.storage.files import atomic_write

_PILOT_EPISODES = 16


def validate_within(allowance: float, validate: Callable[[int, int], Metrics], config: RunConfig, seed: int) -> Metrics:
    """Run more and more episodes while they fit the allowance, since a poor policy's can be very long."""
    random_state, wanted = torch_random_state(), config.eval_episodes
    episodes = min(wanted, _PILOT_EPISODES)
    while True:
        began = time.monotonic()
        result = validate(episodes, seed) | {"episodes": episodes}
        # Under a step budget the cost is in steps too, which keeps such a run repeatable.
        cost = result["steps"] if config.minutes is None else time.monotonic() - began
        allowance -= cost
        growth = min(allowance / max(cost, 1e-9), _PILOT_EPISODES)
        if episodes == wanted or growth < 1.5:
            break
        episodes = min(wanted, int(episodes * growth))
    # How often a run is validated must not change what it learns.
    restore_torch_random_state(random_state)
    return result


class Peak:
    """The policy with the highest validation score so far, which the run keeps in case training goes wrong.

    The highest of several noisy scores is mostly luck, and may be from before the user edited the env. So best.pt is
    the latest policy unless the peak beats it twice, with 95% intervals that do not overlap: in their validations, and
    then in a retest of both on fresh episodes. `score` and `score_high` are the ends of such an interval.
    """

    def __init__(self, folder: Path, project: str, score: float) -> None:
        self.score, self._project, self._is_superseded = score, project, False
        self._path, self._best = folder / "checkpoints" / ".peak", folder / "checkpoints" / "best.pt"

    def recover(self) -> None:
        """A resumed folder may lack hidden files. Its best.pt then stands in for the peak."""
        if not self._path.exists() and self._best.exists():
            _copy(self._best, self._path)
        if not self._path.exists():
            self.score = -math.inf

    def compare(self, learner: Any, latest: Metrics, allowance: float, config: RunConfig, iteration: int) -> bool:
        """Take in the latest policy's validation, and return whether the peak is measurably better than that policy."""
        # A loop of the user's own may give a score without an interval, which then counts as exact.
        if self.score > latest.get("score_high", math.inf):
            seed = derive_seed(Stream.VALIDATION, config.seed, iteration)
            earlier = functools.partial(learner.validate_checkpoint, load_checkpoint(self._path, self._project))
            self.score = validate_within(allowance / 2, earlier, config, seed)["score"]
            latest = validate_within(allowance / 2, learner.validate, config, seed)
        if latest["score"] >= self.score:
            self.score, self._is_superseded = latest["score"], True
        return self.score > latest.get("score_high", latest["score"])

    def after_saving(self, has_regressed: bool) -> None:
        """Keep a new peak, which the run has just saved as best.pt; or, after a regression, make the peak best.pt."""
        if has_regressed:
            notice("The latest policy does measurably worse than an earlier one, so best.pt is that earlier one.")
            _copy(self._path, self._best)
        elif self._is_superseded:
            _copy(self._best, self._path)
        self._is_superseded = False


def _copy(source: Path, target: Path) -> None:
    with atomic_write(target) as temporary:
        shutil.copyfile(source, temporary)
