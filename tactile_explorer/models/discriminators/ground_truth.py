"""An oracle that knows the true pose: the upper bound on the other discriminators."""

import numpy as np

from common.errors import UserError
from tactile_explorer.assets.parts import Parts
from tactile_explorer.config import Config
from tactile_explorer.models.discriminators.base import DISCRIMINATORS, Discriminator, require_known_parts, uniform_over
from tactile_explorer.sim.contact import Contacts, GeometricContacts, Scenes
from tactile_explorer.task.grid import CONTACT, UNKNOWN


@DISCRIMINATORS.register("gt")
class GroundTruth(Discriminator):
    """Uniform over the parts that agree with every reading at the true pose, which no robot knows."""

    def __init__(self, contacts: Contacts) -> None:
        self._contacts = contacts

    @classmethod
    def create(cls, config: Config, parts: Parts) -> Discriminator:
        require_known_parts(config)
        return cls(GeometricContacts(parts, config.task))

    def probabilities(self, grids: np.ndarray, scenes: Scenes | None = None) -> np.ndarray:
        if scenes is None:
            raise UserError("the gt discriminator needs the true pose, which only the simulator has; choose another")
        rows, i, j = (grids != UNKNOWN).nonzero()
        each_reading, cells, touched = scenes[rows], np.column_stack([i, j])[:, None], grids[rows, i, j] == CONTACT
        agrees = np.empty((len(grids), len(self._contacts.parts)), bool)
        for part in range(agrees.shape[1]):
            each_reading.objects[:] = part
            wrong = self._contacts.touches(each_reading, cells)[:, 0] != touched
            agrees[:, part] = np.bincount(rows[wrong], minlength=len(grids)) == 0
        return uniform_over(agrees)
