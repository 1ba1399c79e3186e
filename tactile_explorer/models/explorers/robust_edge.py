"""The edge follower, except that it does not trust a lone contact. It reads only the grid and its own last move."""

import numpy as np

from tactile_explorer.models.explorers.base import EXPLORERS, ExplorerInput
from tactile_explorer.models.explorers.edge import Edge
from tactile_explorer.task.grid import CONTACT, DOWN, RIGHT, UNKNOWN


@EXPLORERS.register("robust_edge")
class RobustEdge(Edge):
    """Sensor noise ends about one approach in ten early, and `Edge` then circles that false contact for ever.

    This explorer carries on along the diagonal until it has found an outline, or has passed the middle.
    """

    def act(self, inputs: ExplorerInput) -> np.ndarray:
        probes, moves = inputs.probes, super().act(inputs)
        if self.config.task.searches:  # A search confirms its contact itself, and does not keep to the diagonal.
            return moves
        (i, j), blocked = probes.fingers.T, probes.neighbours()[1] == CONTACT
        onward = np.where(blocked[:, RIGHT] | ((i <= j) & ~blocked[:, DOWN]), DOWN, RIGHT)
        return np.where(_has_found_an_outline(probes.grids) | (i + j >= probes.grids.shape[1]), moves, onward)


def _has_found_an_outline(grids: np.ndarray) -> np.ndarray:
    """[N]: whether a contact shares a side or a corner with another, and the finger has not been all round it."""
    cells, found = grids.shape[1], np.zeros(len(grids), bool)
    contacts = np.flatnonzero(grids == CONTACT)[:, None]
    paired = np.isin(contacts + np.array([1, cells - 1, cells, cells + 1]), contacts).any(1)
    borders_unknown = (grids.take(contacts + np.array([-cells, -1, 1, cells]), mode="clip") == UNKNOWN).any(1)
    found[contacts[paired & borders_unknown] // cells**2] = True
    return found
