"""Fitting the contact points to each part, by iterative closest point."""

import functools

import numba
import numpy as np
from scipy import ndimage, spatial

from tactile_explorer.assets.parts import Parts
from tactile_explorer.config import Config
from tactile_explorer.models.discriminators.base import DISCRIMINATORS, Discriminator, require_known_parts, uniform_over
from tactile_explorer.sim.contact import Contacts, GeometricContacts, Scenes
from tactile_explorer.task.grid import CONTACT

_MATCH_CELLS = 0.5
"""The largest mean distance of a match: the paper's 2.5 mm, in its 5 mm cells."""
_SAMPLES_PER_CELL = 4
_ITERATIONS = 30


@DISCRIMINATORS.register("icp")
class ICP(Discriminator):
    """Matches share the probability, and the lowest error breaks the tie. Lengths here are in cells.

    The many starting yaws are searched with a table of nearest border points, which is a hundred times faster than a
    call to Open3D for each. Open3D finishes the fits that come close enough for the table's rounding to matter.
    """

    def __init__(self, contacts: Contacts, min_points: int, yaws: int) -> None:
        task, classes = contacts.task, len(contacts.parts)
        self._min_points, self._yaws, self._middle = min_points, yaws, task.workspace_m / 2 / task.cell_m
        maps = contacts.maps(Scenes(np.arange(classes), np.zeros(classes), np.full((classes, 2), task.workspace_m / 2)))
        borders = [np.argwhere(touch & ~ndimage.binary_erosion(touch)) - self._middle for touch in maps]
        self._borders = borders
        half = task.cells * _SAMPLES_PER_CELL // 2
        lattice = np.moveaxis(np.mgrid[-half : half + 1, -half : half + 1], 0, -1) / _SAMPLES_PER_CELL
        self._nearest = np.array([border[spatial.KDTree(border).query(lattice)[1]] for border in borders], np.float32)
        # Most moves find no new contact.
        self._cached_errors = functools.lru_cache(maxsize=8192)(self._errors)

    @classmethod
    def create(cls, config: Config, parts: Parts) -> Discriminator:
        require_known_parts(config)
        return cls(GeometricContacts(parts, config.task), config.method.icp_min_points, config.method.icp_yaws)

    def probabilities(self, grids: np.ndarray, scenes: Scenes | None = None) -> np.ndarray:
        touched = np.packbits(grids == CONTACT, axis=2)
        errors = np.array([self._cached_errors(bits.tobytes(), len(bits)) for bits in touched])
        probabilities = uniform_over(errors <= _MATCH_CELLS)
        probabilities[np.arange(len(grids)), errors.argmin(1)] += 1e-6 * np.isfinite(errors[:, 0])
        return probabilities / probabilities.sum(1, keepdims=True)

    def _errors(self, touched: bytes, cells: int) -> np.ndarray:
        """[classes]: the mean distance from the contact points to each part's border, at its best fit."""
        points = np.argwhere(np.unpackbits(np.frombuffer(touched, np.uint8).reshape(cells, -1), axis=1)) - self._middle
        if len(points) < self._min_points:
            return np.full(len(self._borders), np.inf)
        errors, poses = _search(self._nearest, np.ascontiguousarray(points), self._yaws)
        for part in np.flatnonzero(np.abs(errors - _MATCH_CELLS) < 0.05 * _MATCH_CELLS):
            errors[part] = refine(points, self._borders[part], poses[part])
        return errors


def refine(points: np.ndarray, border: np.ndarray, pose: np.ndarray) -> float:
    """Open3D's error, starting from `pose`: (cos, sin, x, y)."""
    import open3d  # It is slow to import, and the registry imports this module for any discriminator.

    source, target = (
        open3d.geometry.PointCloud(open3d.utility.Vector3dVector(np.pad(flat, ((0, 0), (0, 1)))))
        for flat in (points, border)
    )
    cos, sin, x, y = pose
    start = np.array([[cos, -sin, 0, x], [sin, cos, 0, y], [0, 0, 1, 0], [0, 0, 0, 1]])
    fit = open3d.pipelines.registration.registration_icp(source, target, 1e3, start).transformation
    # In three dimensions a flat cloud can be turned over, which would match a part's mirror image.
    source.transform(fit if fit[2, 2] > 0 else start)
    return float(np.asarray(source.compute_point_cloud_distance(target)).mean())


@numba.njit(cache=True, parallel=True, fastmath=True)
def _search(nearest: np.ndarray, points: np.ndarray, yaws: int) -> tuple[np.ndarray, np.ndarray]:
    """Each part's lowest error over the starting yaws, and its pose as (cos, sin, x, y)."""
    errors, poses = np.full(len(nearest), 1e9), np.zeros((len(nearest), 4))
    for part in numba.prange(len(nearest)):
        for start in range(yaws):
            error, pose = _align(nearest[part], points, 2 * np.pi * start / yaws)
            if error < errors[part]:
                errors[part], poses[part] = error, pose
    return errors, poses


@numba.njit(cache=True, fastmath=True)
def _align(nearest: np.ndarray, points: np.ndarray, yaw: float) -> tuple[float, tuple[float, float, float, float]]:
    last, count = len(nearest) - 1, len(points)
    mean_x, mean_y = points[:, 0].mean(), points[:, 1].mean()
    cos, sin, shift_x, shift_y = np.cos(yaw), np.sin(yaw), 0.0, 0.0
    error = previous = 1e9
    for iteration in range(_ITERATIONS + 1):
        error = sum_x = sum_y = dot = cross = 0.0
        for k in range(count):
            x = cos * points[k, 0] - sin * points[k, 1] + shift_x
            y = sin * points[k, 0] + cos * points[k, 1] + shift_y
            i = min(max(int(x * _SAMPLES_PER_CELL + last / 2 + 0.5), 0), last)
            j = min(max(int(y * _SAMPLES_PER_CELL + last / 2 + 0.5), 0), last)
            to_x, to_y = nearest[i, j, 0], nearest[i, j, 1]
            error += np.sqrt((to_x - x) ** 2 + (to_y - y) ** 2) / count
            sum_x, sum_y = sum_x + to_x, sum_y + to_y
            dot += (points[k, 0] - mean_x) * to_x + (points[k, 1] - mean_y) * to_y
            cross += (points[k, 0] - mean_x) * to_y - (points[k, 1] - mean_y) * to_x
        length = np.sqrt(dot**2 + cross**2)
        if abs(error - previous) < 1e-4 or iteration == _ITERATIONS or length < 1e-9:
            break
        # The least-squares rigid motion onto the matched points.
        previous, cos, sin = error, dot / length, cross / length
        shift_x = sum_x / count - (cos * mean_x - sin * mean_y)
        shift_y = sum_y / count - (sin * mean_x + cos * mean_y)
    return error, (cos, sin, shift_x, shift_y)
