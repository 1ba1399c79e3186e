"""The posterior over sampled (part, pose) pairs. It needs no training."""

import numpy as np
from scipy.special import entr

from tactile_explorer.models.discriminators.base import Discriminator
from tactile_explorer.models.pose_table import Matches, PoseTable
from tactile_explorer.sim.contact import Scenes

_LEVELS = 6


class Bayes(Discriminator):
    """Each cell of a grid disagrees with the true pose's contact map with probability `error_rate`."""

    def __init__(self, table: PoseTable, error_rate: float) -> None:
        self._table, self._error_rate, self._odds = table, error_rate, error_rate / (1 - error_rate)

    def probabilities(self, grids: np.ndarray, scenes: Scenes | None = None) -> np.ndarray:
        return self._posterior(self._table.match(grids, _LEVELS))

    def expected_entropies(
        self, grids: np.ndarray, cells: np.ndarray, wanted: np.ndarray, scenes: Scenes | None = None
    ) -> np.ndarray:
        """Contact and free count at their true odds."""
        matches = self._table.match(grids, _LEVELS, cells)
        reads_contact = self._error_rate + (1 - 2 * self._error_rate) * matches.touching_shares(self._odds).astype(
            float
        )
        # [reading, N, parts, K]
        joint = np.stack([reads_contact, 1 - reads_contact]) * self._posterior(matches)[..., None]
        return (entr(joint).sum(2) - entr(joint.sum(2))).sum(0)

    def _posterior(self, matches: Matches) -> np.ndarray:
        extra = (matches.fewest - matches.fewest.min(1, keepdims=True)).astype(float)
        likelihoods = self._odds**extra * (matches.poses @ self._odds ** np.arange(_LEVELS))
        return likelihoods / likelihoods.sum(1, keepdims=True)
