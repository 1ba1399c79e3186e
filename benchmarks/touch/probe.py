"""A probe for `Identifier` that shares no code with the project's simulator. Lengths are in millimetres."""

import time
from typing import Any

import numpy as np
import shapely
from shapely import affinity

STEPS = (-1, 0), (0, 1), (1, 0), (0, -1)
_CELL_MM, _SHIFT_MM = 5.0, 50.0


class Probe:
    """A round probe beside one outline, by exact geometry."""

    def __init__(self, reach_mm: float, rng: np.random.Generator, noise: float = 0.005) -> None:
        self.reach_mm, self._rng, self._noise = reach_mm, rng, noise

    def lay(self, part: shapely.Geometry | None) -> None:
        """Put `part` on the table as it is, and the probe in its corner."""
        self.part, self.cell, self._last = part, np.zeros(2, int), time.thread_time()
        self.waits_s: list[float] = []

    def put(self, outline: shapely.Geometry | None) -> None:
        """Lay the outline at any yaw, either way up, and up to 50 mm off the middle on each axis."""
        self.lay(outline and affinity.translate(turned(outline, self._rng), *self._random_place()))

    def __call__(self, move: int) -> bool:
        self.waits_s.append(time.thread_time() - self._last)
        target = self.cell + STEPS[move]
        touches = self.part is not None and self.part.distance(shapely.Point(_CELL_MM * target)) <= self.reach_mm
        reading = bool(touches != (self._rng.random() < self._noise))
        self.cell, self._last = self.cell if reading else target, time.thread_time()
        return reading

    def _random_place(self) -> np.ndarray:
        return 150 + self._rng.uniform(-_SHIFT_MM, _SHIFT_MM, 2)


def turned(outline: shapely.Geometry, rng: np.random.Generator) -> shapely.Geometry:
    """The outline about its middle, at any yaw and either way up."""
    middle = shapely.minimum_bounding_circle(outline).centroid
    part = affinity.scale(affinity.translate(outline, -middle.x, -middle.y), 1, rng.choice([-1, 1]), origin=(0, 0))
    return affinity.rotate(part, rng.uniform(0, 360), (0, 0))


def pose_error_mm(outline: shapely.Geometry, pose: Any, true: shapely.Geometry) -> float:
    """The mean distance from the found outline to the true one."""
    x, y = shapely.get_coordinates(outline.boundary.segmentize(2)).T
    found = (x + 1j * (-y if pose.flipped else y)) * np.exp(1j * pose.yaw_rad) + 1000 * complex(pose.x_m, pose.y_m)
    return float(shapely.distance(true.boundary, shapely.points(found.real, found.imag)).mean())
