"""The discriminator's turn in each round."""

import copy
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from common import ranks
from common.errors import notice
from common.logs.metrics import Metrics, prefixed
from common.optimizer import Optimizer, linear_schedule, split_evenly
from common.run.seeds import Stream, derive_seed
from common.supervised import fit
from tactile_explorer.config import Config
from tactile_explorer.models.classifiers import Classifier
from tactile_explorer.training.grid_buffer import GridBuffer

_SLICE_S = 5.0
"""An epoch of the paper's size takes hours on a CPU. It is cut into slices, between which the run can save or stop."""


@dataclass
class _Turn:
    """How far the present turn has come."""

    epoch: int = 0
    batch: int = 0
    """Training minibatches come first in an epoch, and then the held-out ones."""
    sums: dict[str, float] = field(default_factory=dict)
    best_accuracy: float = -math.inf
    best_weights: dict[str, Tensor] | None = None


class DiscriminatorTrainer:
    def __init__(self, network: Classifier, buffer: GridBuffer, config: Config) -> None:
        self._network, self._buffer, self._config, self._seed = network, buffer, config.cotraining, config.run.seed
        self._device = next(network.parameters()).device
        # The small network gains nothing from bfloat16, and its confidence needs the precision.
        bf16 = config.ppo.use_bf16 and config.networks.network == "cnn"
        self._optimizer = Optimizer(network.parameters(), self._config.discriminator_lr, use_bf16=bf16)
        self.rounds = 0
        """Turns that are finished."""
        self._turn: _Turn | None = None

    @property
    def busy(self) -> bool:
        return self._turn is not None

    def begin_turn(self, progress: float) -> None:
        self._turn = _Turn()
        if self._config.restart_each_round:
            self._optimizer.restart()
        else:
            self._optimizer.scale_rate(linear_schedule(progress, 0.0))

    def work(self) -> Metrics:
        """Go on with the turn for a few seconds, or to the end of the epoch."""
        assert self._turn is not None
        turn, started = self._turn, time.perf_counter()
        training, held_out = self._minibatches(turn.epoch)
        if not training and turn.epoch == turn.batch == 0:
            notice("The discriminator has no grids to learn from; raise --buffer-size, or lower --validation-share.")

        def until_the_slice_ends(batches: list[Tensor], first: int) -> Iterator[Tensor]:
            while first <= turn.batch < first + len(batches):
                if ranks.gather(time.perf_counter() > started + _SLICE_S)[0]:
                    return
                turn.batch += 1
                yield batches[turn.batch - first - 1]

        self._network.train()
        fit(
            self._optimizer, lambda rows: self._losses(turn, rows, "", len(training)), until_the_slice_ends(training, 0)
        )
        self._network.eval()
        with torch.no_grad(), self._optimizer.autocast():
            for rows in until_the_slice_ends(held_out, len(training)):
                self._losses(turn, rows, "held_out_", len(held_out))
        metrics = self._end_epoch(turn) if turn.batch == len(training) + len(held_out) else {}
        return metrics | {"time/supervised_s": time.perf_counter() - started}

    def state_dict(self) -> dict[str, Any]:
        return {
            "optimizer": self._optimizer.state_dict(),
            "rounds": self.rounds,
            "turn": self._turn and vars(self._turn),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._optimizer.load_state_dict(state["optimizer"])
        self.rounds, self._turn = state["rounds"], state["turn"] and _Turn(**state["turn"])

    def _minibatches(self, epoch: int) -> tuple[list[Tensor], list[Tensor]]:
        """The same for every slice of an epoch, also after resuming."""
        generator = torch.Generator().manual_seed(derive_seed(Stream.TRAINING, self._seed, self.rounds, epoch))
        training, held_out = self._buffer.split()
        training = training[torch.randperm(len(training), generator=generator)]
        return self._split(training), self._split(held_out)

    def _split(self, rows: Tensor) -> list[Tensor]:
        """Into as many minibatches on every rank, though each holds out other episodes."""
        own = len(split_evenly(rows, self._config.discriminator_batch_size)) if len(rows) else 0
        count = min(ranks.gather(own))
        return list(rows.tensor_split(count)) if count else []

    def _losses(self, turn: _Turn, rows: Tensor, prefix: str, batches: int) -> dict[str, Tensor]:
        terms = self._network.losses(*self._buffer.read(rows, self._device, augment=self._network.training))
        for name, value in terms.items():
            turn.sums[prefix + name] = turn.sums.get(prefix + name, 0.0) + value.item() / batches
        return terms

    def _end_epoch(self, turn: _Turn) -> Metrics:
        metrics = {name: ranks.mean(value) for name, value in turn.sums.items()}
        turn.sums, turn.batch = {}, 0
        turn.epoch += 1
        if metrics.get("held_out_accuracy", -math.inf) > turn.best_accuracy:
            turn.best_accuracy, turn.best_weights = (
                metrics["held_out_accuracy"],
                copy.deepcopy(self._network.state_dict()),
            )
        if self._config.restart_each_round:
            figures = ", ".join(f"{name} {value:.3f}" for name, value in metrics.items())
            notice(f"Discriminator, round {self.rounds + 1}, epoch {turn.epoch}: {figures}")
        if turn.epoch == (self._config.discriminator_epochs if self.rounds else self._config.first_round_epochs):
            if turn.best_weights is not None:
                self._network.load_state_dict(turn.best_weights)
            self._turn = None
            self.rounds += 1
        return prefixed("supervised", metrics)
