"""Any move."""

import numpy as np

from tactile_explorer.models.explorers.base import EXPLORERS, Explorer, ExplorerInput


@EXPLORERS.register("random")
class Random(Explorer):
    def act(self, inputs: ExplorerInput) -> np.ndarray:
        return inputs.rng.integers(4, size=len(inputs.probes))
