"""The unknown neighbour whose reading is expected to leave the least entropy, or else any move."""

import numpy as np

from tactile_explorer.models.explorers.base import EXPLORERS, Explorer, ExplorerInput, any_of
from tactile_explorer.task.grid import UNKNOWN


@EXPLORERS.register("info_gain")
class InfoGain(Explorer):
    def act(self, inputs: ExplorerInput) -> np.ndarray:
        unknown = inputs.probes.neighbours()[1] == UNKNOWN
        expected = inputs.discriminator.lookahead(inputs.belief, inputs.probes, unknown, inputs.scenes)
        entropies = np.where(unknown, expected, np.inf)
        return any_of(entropies <= entropies.min(1, keepdims=True) + 1e-9, inputs.rng)
