"""Discriminator networks."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.special import entr

from common.model import mlp
from tactile_explorer.models.encoders import ReadingSum
from tactile_explorer.models.grid_cnn import GridCNN
from tactile_explorer.models.pose_table import PoseTable
from tactile_explorer.task.grid import CONTACT, STEPS

_YAW_BINS, _MOST_OUTPUTS = 24, 600
_LEVELS, _ODDS = 4, 0.03
_QUERY_OFFSETS = np.array(
    [*STEPS, *(STEPS + np.roll(STEPS, 1, 0)), *(3 * STEPS), *(3 * (STEPS + np.roll(STEPS, 1, 0)))]
)
"""The cells, relative to the finger, for which the explorer gets the discriminator's expected reading."""


class Classifier(nn.Module):
    """The mean of `members`, which start from different weights and each minimise their own loss.

    Each member maps what `describe` makes of the grids to logits.
    """

    feature_size = 0
    largest_batch = 4096
    """How many grids to classify at once."""

    def __init__(self, make_member: Callable[[], nn.Module], members: int) -> None:
        super().__init__()
        self.members = nn.ModuleList(make_member() for _ in range(members))

    def describe(self, grids: Tensor) -> Tensor:
        return grids

    def forward(self, grids: Tensor, fingers: np.ndarray | None = None) -> tuple[Tensor, Tensor]:
        """Class probabilities [B, classes], and with `fingers` the explorer's features [B, feature_size]."""
        probabilities = self._logits(self.describe(grids)).softmax(2).mean(0)
        return probabilities, probabilities[:, :0]

    def losses(self, grids: Tensor, objects: Tensor, yaws: Tensor) -> dict[str, Tensor]:
        return _classification_losses(self._logits(self.describe(grids)), objects)

    def _logits(self, described: Tensor) -> Tensor:
        return torch.stack([member(described).float().flatten(1) for member in self.members])


class PaperClassifier(Classifier):
    largest_batch = 1024

    def __init__(self, cells: int, classes: int, members: int, dropout: bool) -> None:
        def cnn() -> nn.Module:
            features = GridCNN(cells, dropout=0.25 * dropout)
            return nn.Sequential(features, nn.Dropout(0.5 * dropout), nn.Linear(GridCNN.size, classes))

        super().__init__(cnn, members)


class EmbeddingClassifier(Classifier):
    """Learns the parts from touches alone: an MLP on the sum of an embedding for each reading.

    It predicts the part and its yaw together, and sums over the yaws. The yaw is a second label for each episode, so it
    learns from fewer of them.
    """

    feature_size = 2

    def __init__(self, cells: int, classes: int, members: int) -> None:
        self._shape = classes, min(_YAW_BINS, _MOST_OUTPUTS // classes)

        def network() -> nn.Module:
            return nn.Sequential(ReadingSum(cells, 128), mlp([128, 256, math.prod(self._shape)], output_gain=0.1))

        super().__init__(network, members)

    def forward(self, grids: Tensor, fingers: np.ndarray | None = None) -> tuple[Tensor, Tensor]:
        probabilities = self._logits(grids).softmax(2).unflatten(2, self._shape).sum(3).mean(0)
        return probabilities, _certainty(probabilities)

    def losses(self, grids: Tensor, objects: Tensor, yaws: Tensor) -> dict[str, Tensor]:
        logits, bins = self._logits(grids), self._shape[1]
        terms = _classification_losses(logits.unflatten(2, self._shape).logsumexp(3), objects)
        poses = objects * bins + (yaws * bins / (2 * math.pi)).round().long() % bins
        pose_loss = functional.cross_entropy(logits.flatten(0, 1), poses.repeat(len(logits)))
        return terms | {"loss": terms["loss"] + pose_loss, "class_loss": terms["loss"]}


class MatchClassifier(Classifier):
    """Scores each part by how many of its sampled poses nearly explain the grid.

    The geometry is known, so it is looked up. What is learned is how far to trust it: a disagreement may be noise, a
    gap between the sampled poses or the wrong part, in proportions that depend on how the explorer moves.
    """

    feature_size = 3 * len(_QUERY_OFFSETS) + 2

    def __init__(self, table: PoseTable, members: int) -> None:
        super().__init__(lambda: mlp([_LEVELS + 4, 32, 32, 1], nn.SiLU, output_gain=0.1), members)
        self._table = table

    def describe(self, grids: Tensor) -> Tensor:
        return self._match(grids, None)[0]

    def forward(self, grids: Tensor, fingers: np.ndarray | None = None) -> tuple[Tensor, Tensor]:
        described, touching = self._match(grids, None if fingers is None else fingers[:, None] + _QUERY_OFFSETS)
        probabilities = self._logits(described).softmax(2).mean(0)
        touches = (probabilities[..., None] * touching).sum(1)
        doubt = _entropy(touches)
        # The part of that doubt which is about the class, and not only about the pose.
        information = doubt - (probabilities[..., None] * _entropy(touching)).sum(1)
        overall = _certainty(probabilities)
        return probabilities, torch.cat([2 * touches - 1, 2 * doubt, 4 * information.clamp(min=0).sqrt(), overall], 1)

    def predict_after_move(self, grids: np.ndarray, cells: np.ndarray) -> Tensor:
        """[free or contact, B, K, classes]: the probabilities after reading each unknown cell of `cells` [B, K, 2]."""
        fewest, poses = self._table.predict_after_move(grids, _LEVELS, cells)
        described = self._describe(fewest, poses, (_contacts(grids) + np.array([[0], [1]]))[..., None])
        return self._logits(described.flatten(0, 2)).softmax(2).mean(0).view(fewest.shape)

    def _match(self, grids: Tensor, cells: np.ndarray | None) -> tuple[Tensor, Tensor]:
        """Each part's description [B, parts, ·], and its share of poses that touch `cells` [B, parts, K]."""
        matches = self._table.match(grids.numpy(), _LEVELS, cells)
        described = self._describe(matches.fewest, matches.poses, _contacts(grids.numpy()))
        return described, torch.from_numpy(matches.touching_shares(_ODDS)).to(described.device)

    def _describe(self, fewest: np.ndarray, poses: np.ndarray, contacts: np.ndarray) -> Tensor:
        best, contacts = fewest.min(-1, keepdims=True), contacts[..., None]
        extra = np.minimum(fewest - best, 16)
        columns = np.broadcast_arrays(extra / 2, extra == 0, np.minimum(best, 6) / 3, np.minimum(contacts, 40) / 20)
        described = np.concatenate([np.stack(columns, -1), np.log1p(poses) / 2], -1, dtype=np.float32)
        return torch.from_numpy(described).to(next(self.parameters()).device)


def _classification_losses(logits: Tensor, labels: Tensor) -> dict[str, Tensor]:
    """The members' mean cross-entropy for `logits` [members, B, classes], and the accuracy of their mean."""
    loss = functional.cross_entropy(logits.flatten(0, 1), labels.repeat(len(logits)))
    return {"loss": loss, "accuracy": (logits.detach().softmax(2).mean(0).argmax(1) == labels).float().mean()}


def _certainty(probabilities: Tensor) -> Tensor:
    """[B, 2]: the top probability and the entropy."""
    return torch.stack([probabilities.amax(1), entr(probabilities).sum(1)], 1)


def _contacts(grids: np.ndarray) -> np.ndarray:
    return np.count_nonzero(grids.reshape(len(grids), -1) == CONTACT, axis=1)


def _entropy(probability: Tensor) -> Tensor:
    """The entropy of a Bernoulli variable."""
    probability = probability.clamp(1e-6, 1 - 1e-6)
    return -probability * probability.log() - (1 - probability) * (1 - probability).log()
