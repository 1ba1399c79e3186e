"""The posterior over sampled (part, pose) pairs. It needs no training."""

from typing import Any

import numpy as np
from scipy.special import entr

from tactile_explorer.assets.parts import Parts
from tactile_explorer.config import Config
from tactile_explorer.models.discriminators.base import DISCRIMINATORS, Discriminator
from tactile_explorer.models.discriminators.fitted import Fitted
from tactile_explorer.models.pose_table import Matches, PoseTable
from tactile_explorer.sim.contact import Scenes
from tactile_explorer.task.belief import Belief
from tactile_explorer.task.grid import Probes

_LEVELS = 6
_POSE_GAP_ERROR_RATE = 0.025
"""Even without noise, cells on the outline disagree with the nearest of the sampled poses."""


@DISCRIMINATORS.register("bayes")
class Bayes(Discriminator):
    """Each cell of a grid disagrees with the true pose's contact map with probability `error_rate`."""

    def __init__(self, table: PoseTable, error_rate: float) -> None:
        self._table, self._error_rate, self._odds = table, error_rate, error_rate / (1 - error_rate)

    @classmethod
    def create(cls, config: Config, parts: Parts) -> Discriminator:
        # A part that may lie anywhere has too many poses for a table.
        if config.task.searches:
            return Fitted(config, parts)
        error_rate = config.method.bayes_error_rate or config.task.sensor_noise + _POSE_GAP_ERROR_RATE
        return cls(PoseTable.for_config(config, parts), error_rate)

    @classmethod
    def training_defaults(cls, config: Config) -> dict[str, Any]:
        return Fitted.training_defaults(config) if config.task.searches else {}

    def probabilities(self, grids: np.ndarray, scenes: Scenes | None = None) -> np.ndarray:
        return self._posterior(self._table.match(grids, _LEVELS))

    def lookahead(self, belief: Belief, probes: Probes, wanted: np.ndarray, scenes: Scenes | None = None) -> np.ndarray:
        """Contact and free count at their true odds."""
        matches = self._table.match(probes.grids, _LEVELS, probes.neighbours()[0])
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
