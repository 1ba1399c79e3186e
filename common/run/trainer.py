"""The part of a training loop that every project has."""

import abc
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import nn

from common.checkpoint import load_networks
from common.evaluation import wilson_interval
from common.logs.metrics import EpisodeWindow, Metrics
from common.logs.progress_csv import read_rows
from common.run.runner import Run

_LENGTH_EXPONENT = 0.05
"""In ranking checkpoints, episodes that are a fifth shorter are worth about one point of success."""


class Trainer(abc.ABC):
    """Loads, drives, validates and saves a run. A subclass says what an iteration and an evaluation do.

    A checkpoint stores the `networks` under their names, beside the `assets` (parts, objects or robot).
    """

    length_figure = "mean_steps"
    """The figure of `evaluate` that is an episode's mean length."""
    saved_attributes: tuple[str, ...] = ()
    """Attributes of plain types or tensors that resuming restores. Checkpoints store them under these names."""

    def __init__(self, run: Run, networks: Mapping[str, nn.Module], assets: Mapping[str, Any] | None = None) -> None:
        self.run, self._asset_state = run, dict(assets or {})
        self._networks = {name: network.to(run.device) for name, network in networks.items()}
        self.window = EpisodeWindow(run.config.run.running_stat_len)
        """The latest training episodes, whose means are logged."""
        if start := run.resumed or run.warm_start:
            load_networks(self._networks, start)

    @abc.abstractmethod
    def iterate(self, progress: float) -> tuple[int, Metrics]:
        """Train for one iteration, and add its episodes to `window`. Return the env steps taken, and the metrics."""

    @abc.abstractmethod
    def evaluate(self, episodes: int, seed: int) -> Metrics:
        """Run the policy on the full task, in envs that training does not use. Return the figures for `score`."""

    @abc.abstractmethod
    def stateful(self) -> dict[str, Any]:
        """The parts whose `state_dict` resuming restores, after `saved_attributes`. None stands for an absent one."""

    def worth_keeping(self) -> bool:
        """Whether a periodic checkpoint that falls due now is written."""
        return True

    def score(self, figures: Metrics) -> float:
        """Rank a validation by the lower end of its success rate's interval, so that few lucky episodes do not win."""
        lowest, _ = wilson_interval(round(figures["success_rate"] * figures["episodes"]), int(figures["episodes"]))
        return lowest / (1 + figures[self.length_figure]) ** _LENGTH_EXPONENT

    def train(self) -> Path:
        """Train until the budget is spent, and return the run folder."""
        if state := self.run.learner_state:
            self.restore(state)
        with self.run.recording(self):
            while self.run.active:
                before = self.window.added
                steps, metrics = self.iterate(self.run.progress)
                self.run.record(steps, self.window.means() | metrics, self.worth_keeping(), self.window.added - before)
        return self.run.folder

    def validate(self, episodes: int, seed: int) -> Metrics:
        figures = self.evaluate(episodes, seed) | {"episodes": episodes}
        return figures | {"score": self.score(figures), "steps": round(figures[self.length_figure] * episodes)}

    def policy_state(self) -> dict[str, Any]:
        return {name: network.state_dict() for name, network in self._networks.items()} | self._asset_state

    def training_state(self) -> dict[str, Any]:
        attributes = {name: getattr(self, name) for name in self.saved_attributes}
        return attributes | {name: part.state_dict() for name, part in self._parts().items()}

    def restore(self, state: dict[str, Any]) -> None:
        """Carry on from a `training_state`."""
        vars(self).update({name: state[name] for name in self.saved_attributes})
        for name, part in self._parts().items():
            part.load_state_dict(state[name])
        # Release 1 scored validations by another rule, so score best.pt's figures again.
        for row in read_rows(self.run.folder / "progress.csv"):
            if math.isclose(row.get("validation/score", math.nan), self.run.best_score, rel_tol=1e-7):
                self.run.best_score = self.score({key[11:]: row[key] for key in row if key.startswith("validation/")})

    def _parts(self) -> dict[str, Any]:
        return {"window": self.window} | {name: part for name, part in self.stateful().items() if part is not None}
