"""All that can lie in the workspace: known parts either way up, unknown ones, or nothing."""

import numpy as np

from common.errors import UserError
from tactile_explorer.assets.parts import Parts
from tactile_explorer.assets.unknown_parts import unknown_parts
from tactile_explorer.config import TaskConfig
from tactile_explorer.sim.contact import Scenes

_UNKNOWN_PARTS, _UNKNOWN_SHARE, _EMPTY_SHARE = 120, 0.35, 0.1
_AWAY_M = 100.0
"""Where the part of an empty scene lies."""


class PartSampler:
    """A scene's `objects` index `shapes`: the known parts, then with --flip their mirror images, then unknown ones.

    `seed` decides the unknown parts, so that an evaluation meets others than training did.
    """

    def __init__(self, known: Parts, task: TaskConfig, seed: int = 0) -> None:
        self.known, self._task, faces = known, task, known.faces(task.flip)
        self.unknown_label, self.empty_label, self._faces = len(known), len(known) + 1, len(faces)
        others = unknown_parts(known, task, _UNKNOWN_PARTS, np.random.default_rng(seed)) if task.open_set else []
        if task.open_set and not others:
            raise UserError("no other part of this size would feel different from these; lower --cell-m")
        self.shapes = Parts(faces.names + ("",) * len(others), faces.outlines + tuple(others))

    def sample(self, count: int, rng: np.random.Generator, may_be_empty: bool = True) -> Scenes:
        scenes = Scenes.sample(self._task, self._faces, count, rng)
        if self._task.open_set:
            unknown = rng.random(count) < _UNKNOWN_SHARE
            scenes.objects[unknown] = rng.integers(self._faces, len(self.shapes), size=unknown.sum())
            scenes.centres_m[may_be_empty & (rng.random(count) < _EMPTY_SHARE)] = _AWAY_M
        return scenes

    def labels(self, scenes: Scenes) -> np.ndarray:
        """Each scene's class, or else `unknown_label` or `empty_label`."""
        labels = np.where(scenes.objects < self._faces, scenes.objects % len(self.known), self.unknown_label)
        return np.where(scenes.centres_m[:, 0] == _AWAY_M, self.empty_label, labels)

    def flipped(self, scenes: Scenes) -> np.ndarray:
        return (len(self.known) <= scenes.objects) & (scenes.objects < self._faces)
