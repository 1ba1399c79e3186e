"""Follow the outline: turn clockwise after a contact, else anticlockwise, and skip known contacts."""

import numpy as np

from tactile_explorer.models.explorers.base import EXPLORERS, Explorer, ExplorerInput
from tactile_explorer.task.grid import CONTACT


@EXPLORERS.register("edge")
class Edge(Explorer):
    def act(self, inputs: ExplorerInput) -> np.ndarray:
        probes = inputs.probes
        first = probes.last_moves + np.where(probes.last_touched, 1, -1)
        in_turn = (first[:, None] + np.arange(4)) % 4
        is_open = np.take_along_axis(probes.neighbours()[1], in_turn, 1) != CONTACT
        return (first + is_open.argmax(1)) % 4
