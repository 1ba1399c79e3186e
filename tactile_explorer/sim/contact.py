"""Where a finger would touch: scenes, and the batched geometric backend."""

import abc
from dataclasses import dataclass
from typing import Self

import numba
import numpy as np
import shapely

from tactile_explorer.assets.parts import Parts, radius_m
from tactile_explorer.config import TaskConfig
from tactile_explorer.task.batch import Batch


@dataclass
class Scenes(Batch):
    """The hidden truth of N episodes."""

    objects: np.ndarray
    yaws: np.ndarray
    centres_m: np.ndarray
    """[N, 2]."""

    @classmethod
    def sample(cls, task: TaskConfig, num_parts: int, count: int, rng: np.random.Generator) -> Self:
        turns = rng.random(count)
        if task.num_orientations > 0:
            turns = np.floor(turns * task.num_orientations) / task.num_orientations
        centres_m = task.workspace_m / 2 + rng.uniform(-task.shift_m, task.shift_m, (count, 2))
        return cls(rng.integers(num_parts, size=count), 2 * np.pi * turns, centres_m)


class Contacts(abc.ABC):
    """A backend: the noise-free readings of a set of parts."""

    def __init__(self, parts: Parts, task: TaskConfig) -> None:
        self.parts, self.task = parts, task

    @abc.abstractmethod
    def touches(self, scenes: Scenes, cells: np.ndarray) -> np.ndarray:
        """[N, K] bool, for `cells` [N, K, 2], or [1, K, 2] for the same cells in every scene."""

    def maps(self, scenes: Scenes) -> np.ndarray:
        """[N, cells, cells] bool: the readings of all cells."""
        side = self.task.cells
        return self.touches(scenes, np.indices((side, side)).reshape(2, -1).T[None]).reshape(-1, side, side)

    def show(self, scenes: Scenes, fingers: np.ndarray) -> None:  # noqa: B027 - only PyBullet has a window.
        """Show the first scene."""

    def close(self) -> None:  # noqa: B027
        pass


class GeometricContacts(Contacts):
    """Looks up each part's distance field, which is sampled three times a cell and interpolated."""

    def __init__(self, parts: Parts, task: TaskConfig, largest_extra_reach_m: float = 0.0) -> None:
        super().__init__(parts, task)
        self._spacing_m = task.cell_m / 3
        self._clearances_m = clearance_fields_m(parts, task.reach_m, self._spacing_m, largest_extra_reach_m)

    def touches(self, scenes: Scenes, cells: np.ndarray, extra_reach_m: np.ndarray | None = None) -> np.ndarray:
        points = np.ascontiguousarray(cells * (self.task.cell_m / self._spacing_m))
        centres = np.ascontiguousarray(scenes.centres_m / self._spacing_m)
        limits_m = np.zeros(len(scenes)) if extra_reach_m is None else extra_reach_m
        return _look_up(self._clearances_m, scenes.objects, scenes.yaws, centres, points, limits_m)


def clearance_fields_m(parts: Parts, reach_m: float, spacing_m: float, margin_m: float) -> np.ndarray:
    """[parts, side, side] float32: by how much the finger misses each part, whose origin is in the middle."""
    half = int((max(map(radius_m, parts.outlines)) + reach_m + margin_m) / spacing_m) + 2
    axis = np.arange(-half, half + 1) * spacing_m
    points_m = shapely.points(*np.meshgrid(axis, axis, indexing="ij"))
    return np.array([clearances_m(outline, points_m, reach_m) for outline in parts.outlines], np.float32)


def clearances_m(outline: shapely.Geometry, points_m: np.ndarray, reach_m: float) -> np.ndarray:
    """By how much a finger at each of the Shapely `points_m` misses the outline."""
    shapely.prepare(outline)
    # Negative inside, so that interpolation stays exact for a reach below a field's spacing.
    signs = np.where(shapely.contains(outline, points_m), -1, 1)
    return signs * shapely.distance(outline.boundary, points_m) - reach_m


@numba.njit(cache=True, fastmath=True, nogil=True)
def _look_up(
    fields: np.ndarray,
    objects: np.ndarray,
    yaws: np.ndarray,
    centres: np.ndarray,
    points: np.ndarray,
    limits: np.ndarray,
) -> np.ndarray:
    """Whether each scene's field is within its limit at each point. Positions are in units of the field's spacing."""
    last = fields.shape[1] - 1
    touches = np.zeros((len(objects), points.shape[1]), np.bool_)
    for n in range(len(objects)):
        field, cos, sin = fields[objects[n]], np.cos(yaws[n]), np.sin(yaws[n])
        own_points = points[n if len(points) > 1 else 0]
        for k in range(len(own_points)):
            x, y = own_points[k, 0] - centres[n, 0], own_points[k, 1] - centres[n, 1]
            u, v = cos * x + sin * y + last / 2, cos * y - sin * x + last / 2
            if 0 <= u < last and 0 <= v < last:
                i, j = int(u), int(v)
                near = field[i, j] + (v - j) * (field[i, j + 1] - field[i, j])
                far = field[i + 1, j] + (v - j) * (field[i + 1, j + 1] - field[i + 1, j])
                touches[n, k] = near + (u - i) * (far - near) <= limits[n]
    return touches
