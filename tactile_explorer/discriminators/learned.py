"""Discriminator networks."""

import abc
import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from common.hardware import has_fast_bf16
from tactile_explorer.config import NetworkConfig
from tactile_explorer.contact import Scenes
from tactile_explorer.discriminators.base import Belief, Discriminator
from tactile_explorer.encoders import GridCNN, ReadingSum


class Classifier(nn.Module, abc.ABC):
    feature_size = 0
    largest_batch = 4096
    """How many grids to classify at once."""

    @abc.abstractmethod
    def forward(self, grids: Tensor) -> tuple[Tensor, Tensor]:
        """Class probabilities [B, classes] and features [B, feature_size] of uint8 grids [B, cells, cells]."""

    @abc.abstractmethod
    def losses(self, grids: Tensor, objects: Tensor, yaws: Tensor) -> dict[str, Tensor]:
        """The `loss` to minimise, and the `accuracy`."""


class PoseClassifier(Classifier):
    """Predicts the part together with its yaw, and sums over the yaws.

    The yaw is free in simulation and makes each episode teach several times as much as its class alone would.
    """

    def __init__(self, cells: int, classes: int, config: NetworkConfig) -> None:
        super().__init__()
        self.feature_size = hidden = config.hidden_size
        self._classes, self._yaws = classes, min(max(720 // classes, 12), 36)
        self.body = nn.Sequential(
            ReadingSum(cells, config.embedding_size),
            nn.Linear(config.embedding_size, hidden),
            nn.ReLU(),
            nn.Linear(hidden, hidden),
            nn.ReLU(),
            nn.Linear(hidden, hidden),
            nn.ReLU(),
        )
        self.head = nn.Linear(hidden, classes * self._yaws)

    def forward(self, grids: Tensor) -> tuple[Tensor, Tensor]:
        features = self.body(grids)
        poses = self.head(features).float().softmax(1).unflatten(1, (self._classes, self._yaws))
        return poses.sum(2), functional.layer_norm(features, features.shape[1:])

    def losses(self, grids: Tensor, objects: Tensor, yaws: Tensor) -> dict[str, Tensor]:
        log_poses = self.head(self.body(grids)).float().log_softmax(1).unflatten(1, (self._classes, self._yaws))
        rows = torch.arange(len(grids), device=objects.device)
        true_part = log_poses[rows, objects]
        class_loss = -true_part.logsumexp(1).mean()
        position = yaws * (self._yaws / (2 * math.pi))
        below = position.floor()
        neighbours = true_part.gather(1, torch.stack([below, below + 1], 1).long() % self._yaws)
        pose_loss = -torch.lerp(neighbours[:, 0], neighbours[:, 1], position - below).mean()
        accuracy = (log_poses.detach().exp().sum(2).argmax(1) == objects).float().mean()
        return {"loss": class_loss + pose_loss, "class_loss": class_loss, "accuracy": accuracy}


class PaperClassifier(Classifier):
    largest_batch = 64

    def __init__(self, cells: int, classes: int, config: NetworkConfig) -> None:
        super().__init__()
        self.layers = nn.Sequential(GridCNN(cells, dropout=0.25), nn.Dropout(0.5), nn.Linear(GridCNN.size, classes))

    def forward(self, grids: Tensor) -> tuple[Tensor, Tensor]:
        probabilities = self.layers(grids).float().softmax(1)
        return probabilities, probabilities[:, :0]

    def losses(self, grids: Tensor, objects: Tensor, yaws: Tensor) -> dict[str, Tensor]:
        logits = self.layers(grids).float()
        accuracy = (logits.argmax(1) == objects).float().mean()
        return {"loss": functional.cross_entropy(logits, objects), "accuracy": accuracy}


class Ensemble(Classifier):
    """The mean of networks that start from different weights and each minimise their own loss."""

    def __init__(self, members: list[Classifier]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)
        self._members = members
        self.feature_size, self.largest_batch = members[0].feature_size, members[0].largest_batch

    def forward(self, grids: Tensor) -> tuple[Tensor, Tensor]:
        probabilities, features = zip(*(member(grids) for member in self._members), strict=True)
        return torch.stack(probabilities).mean(0), features[0]

    def losses(self, grids: Tensor, objects: Tensor, yaws: Tensor) -> dict[str, Tensor]:
        terms = [member.losses(grids, objects, yaws) for member in self._members]
        return {name: torch.stack([term[name] for term in terms]).mean() for name in terms[0]}


def make_classifier(cells: int, classes: int, config: NetworkConfig, ensemble: bool) -> Classifier:
    kind = PoseClassifier if config.network == "fast" else PaperClassifier
    members: list[Classifier] = [kind(cells, classes, config) for _ in range(config.ensemble_size if ensemble else 1)]
    return (Ensemble(members) if ensemble else members[0]).eval()


class Learned(Discriminator):
    def __init__(self, network: Classifier, use_bf16: bool = False) -> None:
        self.network, self.feature_size, self._use_bf16 = network, network.feature_size, use_bf16

    def probabilities(self, grids: np.ndarray, scenes: Scenes | None = None) -> np.ndarray:
        return self.believe(grids).probabilities

    @torch.no_grad()
    def believe(self, grids: np.ndarray, scenes: Scenes | None = None) -> Belief:
        device = next(self.network.parameters()).device
        with torch.autocast(device.type, torch.bfloat16, enabled=self._use_bf16 and has_fast_bf16(device)):
            outputs = [self.network(part) for part in torch.from_numpy(grids).split(self.network.largest_batch)]
        return Belief(*(torch.cat(column).float().cpu().numpy() for column in zip(*outputs, strict=True)))
