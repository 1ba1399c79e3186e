"""Any unknown neighbour, or else any move."""

import numpy as np

from tactile_explorer.models.explorers.base import EXPLORERS, Explorer, ExplorerInput, any_of
from tactile_explorer.task.grid import UNKNOWN


@EXPLORERS.register("not_go_back")
class NotGoBack(Explorer):
    def act(self, inputs: ExplorerInput) -> np.ndarray:
        return any_of(inputs.probes.neighbours()[1] == UNKNOWN, inputs.rng)
