"""What every discriminator offers."""

import abc
from typing import Any

import numpy as np
from scipy.special import entr

from common.errors import UserError
from common.registry import Registry
from tactile_explorer.assets.parts import Parts
from tactile_explorer.config import Config
from tactile_explorer.models.classifiers import Classifier
from tactile_explorer.models.explorer_networks import ExplorerNetwork, make_explorer_network
from tactile_explorer.sim.contact import Scenes
from tactile_explorer.task.belief import Belief
from tactile_explorer.task.grid import CONTACT, FREE, Probes
from tactile_explorer.task.move_masks import productive_moves

DISCRIMINATORS: Registry[type["Discriminator"]] = Registry("discriminator", "tactile_explorer.models.discriminators")


class Discriminator(abc.ABC):
    """Grids are [N, cells, cells] without the finger. Only the `gt` oracle looks at `scenes`."""

    feature_size = 0
    learns = False
    """Whether it needs training, and so a checkpoint."""
    classifier: Classifier | None = None
    """The network that training fits."""
    learns_from_grids = True
    """If not, `classifier_inputs` gives something else for the classifier to learn from."""

    @classmethod
    def create(cls, config: Config, parts: Parts) -> "Discriminator":
        return cls()

    @classmethod
    def training_defaults(cls, config: Config) -> dict[str, Any]:
        """The settings that it changes in the `fast` preset."""
        return {}

    def explorer_network(self, config: Config, classes: int) -> ExplorerNetwork:
        """The network of a learned explorer that reads this discriminator's beliefs."""
        return make_explorer_network(config.task.cells, classes + self.feature_size, 0, config.networks)

    def move_mask(self, probes: Probes, belief: Belief, in_training: bool) -> np.ndarray:
        """[N, 4]: the moves that such an explorer chooses among."""
        return productive_moves(probes)

    def classifier_inputs(self, probes: Probes, belief: Belief) -> np.ndarray:
        return probes.grids

    @abc.abstractmethod
    def probabilities(self, grids: np.ndarray, scenes: Scenes | None = None) -> np.ndarray: ...

    def predict(self, probes: Probes, scenes: Scenes | None = None) -> Belief:
        """Classify the probes' grids. The features may depend on where the fingers are; the probabilities never do."""
        probabilities = self.probabilities(probes.grids, scenes).astype(np.float32)
        return Belief(probabilities, np.zeros((len(probes), 0), np.float32))

    def update(self, belief: Belief, probes: Probes, scenes: Scenes | None = None) -> Belief:
        """`predict`, for probes that have moved on since `belief`."""
        return self.predict(probes, scenes)

    def lookahead(self, belief: Belief, probes: Probes, wanted: np.ndarray, scenes: Scenes | None = None) -> np.ndarray:
        """[N, 4]: the entropy to expect after each `wanted` [N, 4] move. Contact and free count as equally likely."""
        entropies = np.zeros(wanted.shape)
        rows, (i, j) = wanted.nonzero()[0], probes.neighbours()[0][wanted].T
        if len(rows):
            imagined = probes.grids[rows]
            for reading in (FREE, CONTACT):
                imagined[np.arange(len(rows)), i, j] = reading
                entropies[wanted] += entr(self.probabilities(imagined, scenes and scenes[rows])).sum(1) / 2
        return entropies


def require_known_parts(config: Config) -> None:
    if config.task.flip or config.task.open_set:
        raise UserError(f"{config.method.discriminator} knows only the listed parts, face up; use learned or bayes")


def uniform_over(candidates: np.ndarray) -> np.ndarray:
    """Equal probabilities for the candidates [N, classes], or for all classes where there is none."""
    candidates = candidates | ~candidates.any(1, keepdims=True)
    return candidates / candidates.sum(1, keepdims=True)
