"""What every discriminator offers."""

import abc

import numpy as np
from scipy.special import entr

from tactile_explorer.sim.contact import Scenes
from tactile_explorer.task.belief import Belief
from tactile_explorer.task.grid import CONTACT, FREE, Probes


class Discriminator(abc.ABC):
    """Grids are [N, cells, cells] without the finger. Only the `gt` oracle looks at `scenes`."""

    feature_size = 0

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
        """[N, 4]: the entropy to expect after each move that is `wanted` [N, 4]."""
        return self.expected_entropies(probes.grids, probes.neighbours()[0], wanted, scenes)

    def expected_entropies(
        self, grids: np.ndarray, cells: np.ndarray, wanted: np.ndarray, scenes: Scenes | None = None
    ) -> np.ndarray:
        """[N, K]: the entropy to expect after reading each of `cells` [N, K, 2] that is `wanted` [N, K].

        Contact and free count as equally likely.
        """
        entropies = np.zeros(wanted.shape)
        rows, (i, j) = wanted.nonzero()[0], cells[wanted].T
        if len(rows):
            imagined = grids[rows]
            for reading in (FREE, CONTACT):
                imagined[np.arange(len(rows)), i, j] = reading
                entropies[wanted] += entr(self.probabilities(imagined, scenes and scenes[rows])).sum(1) / 2
        return entropies


def uniform_over(candidates: np.ndarray) -> np.ndarray:
    """Equal probabilities for the candidates [N, classes], or for all classes where there is none."""
    candidates = candidates | ~candidates.any(1, keepdims=True)
    return candidates / candidates.sum(1, keepdims=True)
