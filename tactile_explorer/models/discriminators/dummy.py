"""A discriminator that knows nothing: the lower bound on the others."""

import numpy as np

from tactile_explorer.assets.parts import Parts
from tactile_explorer.config import Config
from tactile_explorer.models.discriminators.base import DISCRIMINATORS, Discriminator
from tactile_explorer.sim.contact import Scenes


@DISCRIMINATORS.register("dummy")
class Dummy(Discriminator):
    """Always uniform."""

    def __init__(self, classes: int) -> None:
        self._classes = classes

    @classmethod
    def create(cls, config: Config, parts: Parts) -> Discriminator:
        return cls(len(parts) + config.task.open_set)

    def probabilities(self, grids: np.ndarray, scenes: Scenes | None = None) -> np.ndarray:
        return np.full((len(grids), self._classes), 1 / self._classes)
