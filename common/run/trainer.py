"""The part of a training loop that every project has."""

import abc
import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import nn

from common.checkpoint import Checkpoint, load_networks
from common.evaluation import wilson_interval
from common.logs.metrics import EpisodeWindow, Metrics
from common.run.runner import Run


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
        """Run the policy on the full task, in envs that training does not use. Return the figures to log."""

    @abc.abstractmethod
    def stateful(self) -> dict[str, Any]:
        """The parts whose `state_dict` resuming restores, after `saved_attributes`. None stands for an absent one."""

    def worth_keeping(self) -> bool:
        """Whether a periodic checkpoint that falls due now is written."""
        return True

    def score_interval(self, figures: Metrics) -> tuple[float, float]:
        """The 95% interval of the figure by which policies are compared: by default, the success rate."""
        return wilson_interval(round(figures["success_rate"] * figures["episodes"]), int(figures["episodes"]))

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
        low, high = self.score_interval(figures)
        return figures | {"score": low, "score_high": high, "steps": round(figures[self.length_figure] * episodes)}

    def validate_checkpoint(self, checkpoint: Checkpoint, episodes: int, seed: int) -> Metrics:
        """Validate an earlier policy of this run, and put the present weights back."""
        present = {name: copy.deepcopy(network.state_dict()) for name, network in self._networks.items()}
        try:
            load_networks(self._networks, checkpoint)
            return self.validate(episodes, seed)
        finally:
            for name, network in self._networks.items():
                network.load_state_dict(present[name])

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

    def _parts(self) -> dict[str, Any]:
        return {"window": self.window} | {name: part for name, part in self.stateful().items() if part is not None}
