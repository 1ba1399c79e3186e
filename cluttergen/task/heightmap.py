"""One level of a support from above, and where an object lands on it when it is lowered."""

import functools
import math
from typing import NamedTuple

import numba
import numpy as np
import shapely
import trimesh
from scipy import ndimage

from cluttergen.assets.object_asset import ObjectAsset
from cluttergen.assets.poses import tilt_of
from cluttergen.assets.resting import tipping_angle
from cluttergen.assets.supports import SLOT_M, Support
from cluttergen.task.region import Placement
from common.geometry.convex_decomposition import convex_hull
from common.geometry.meshes import join

TOLERANCES_M = (0.002, 0.006, 0.015)
"""The gaps within which a point counts as a contact, one for each of a landing's margins."""
HEIGHT, MARGINS, NEAR_SHARE, BLOCKED_SHARE, CARRIER, LANDING_SIZE = 0, slice(1, 4), 4, 5, 6, 7
"""The columns of `Heightmap.land`."""

_CELL_M, _MOST_CELLS, _BORDER = 0.004, 300, 4
_NEAR_CELLS, _FLAT_M, _WALL_M = 3, 0.004, 0.15
_SAMPLES, _SUPPORT_SAMPLES, _UNDERSIDE_CELLS = (2000, 40_000), 1_000_000, 36
_KEPT_ITEMS = 512
_TOWER_ASPECT = 1.15


class Face(NamedTuple):
    """An object in one of its stable poses, about its centre of mass."""

    quaternion_xyzw: tuple[float, ...]
    underside: np.ndarray
    """[P, 3]: its lowest points, one for each small cell of the view from below."""
    bottom_m: float
    top_m: float
    radius_m: float
    area_m2: float
    tipping_rad: float
    uprightness: float
    """The cosine of the angle by which the file's up axis leans."""


@functools.lru_cache(_KEPT_ITEMS)
def faces_of(item: ObjectAsset) -> list[Face]:
    faces, vertices = [], np.vstack(item.source_hulls)
    for up_in_source in item.up_axes:
        tilt = tilt_of(up := item.body_from_source @ up_in_source)
        points = tilt.apply(np.vstack([vertices, _surface(item)]))
        points = points[np.argsort(points[:, 2])]
        cell_m = max(_CELL_M, math.sqrt(np.ptp(points[:, :2], axis=0).prod()) / _UNDERSIDE_CELLS)
        lowest = np.unique(points[:, :2] // cell_m @ (2**16, 1), return_index=True)[1]
        underside = np.random.default_rng(0).permutation(points[lowest]).astype(np.float32)
        sizes = points[0, 2], points[-1, 2], np.linalg.norm(points[:, :2], axis=1).max(), len(lowest) * cell_m**2
        faces.append(Face(tuple(tilt.as_quat()), underside, *sizes, tipping_angle(vertices, up), up_in_source[2]))
    return faces


def highest_load_m(carrier: Placement) -> float:
    """How high above the level an object may lie on this one, given its width from above. Any higher is a tower."""
    outline = shapely.multipoints(carrier.pose.apply(carrier.item.prepared_hull)[:, :2])
    corners = shapely.get_coordinates(shapely.oriented_envelope(outline))
    return _TOWER_ASPECT * float(np.linalg.norm(np.diff(corners[:3], axis=0), axis=1).min())


class Heightmap:
    """Heights are from the level, and x and y are the world's."""

    def __init__(self, support: Support, level_index: int) -> None:
        self._level = support.levels[level_index]
        self._corner, self._cell_m, self._blocked = _floor_plan(support, level_index)
        self._heights = np.zeros(self._blocked.shape, np.float32)
        self._nearby = self._heights.copy()
        self._owners = np.full(self._blocked.shape, -1, np.int16)
        self._seen = 0
        self.members: list[int] = []
        """Those of the scene's objects that are on this level."""
        self.highest_loads_m: list[float] = []
        """For each of the scene's objects."""

    def update(self, placed: list[Placement]) -> None:
        for index, (item, pose) in enumerate(placed[self._seen :], self._seen):
            self.highest_loads_m.append(highest_load_m(placed[index]))
            if 0 < pose.position[2] - self._level.height_m < self._level.headroom_m:
                self.members.append(index)
                points = pose.apply(_surface(item)) - (*self._corner, self._level.height_m)
                _draw(points, self._cell_m, index, self._heights, self._owners, self._nearby)
        self._seen = len(placed)

    def land(self, face: Face, spots: np.ndarray) -> np.ndarray:
        """[K, LANDING_SIZE]: what comes of lowering the face at each of `spots` [K, 3], which are x, y and yaw.

        That is the height of its centre of mass; how far inside its contacts that is; the shares of its underside that
        are beside or on an object, and that are off the level or in a wall; and the object that it lands on, or -1.
        """
        maps = self._heights, self._nearby, self._owners, self._blocked
        return _land(face.underside, spots - (*self._corner, 0), self._cell_m, *maps)

    def slide_clear(self, face: Face, spots: np.ndarray, headings: np.ndarray) -> np.ndarray:
        """`spots`, each moved along its heading until the face can stand on the level there."""
        origin = np.array([*self._corner, 0])
        return _slide(face.underside, face.bottom_m, spots - origin, headings, self._cell_m, self._heights) + origin


@functools.lru_cache(_KEPT_ITEMS)
def _surface(item: ObjectAsset) -> np.ndarray:
    mesh = join([convex_hull(hull) for hull in item.source_hulls])
    count = int(np.clip(2 * mesh.area / _CELL_M**2, *_SAMPLES))
    return trimesh.sample.sample_surface(mesh, count, seed=0)[0].astype(np.float32)


@functools.lru_cache(64)
def _floor_plan(support: Support, level_index: int) -> tuple[np.ndarray, float, np.ndarray]:
    """The map's lowest corner, a cell's side, and the cells that have a wall or no floor."""
    half_m, level = np.array(support.half_extents[:2]), support.levels[level_index]
    cell_m = max(_CELL_M, 2 * half_m.max() / _MOST_CELLS)
    inner = np.maximum(2 * half_m // cell_m, 1).astype(int)
    corner, floor = -(inner / 2 + _BORDER) * cell_m, np.pad(np.ones(inner, bool), _BORDER)
    if support.shape is None:
        return corner, cell_m, ~floor
    count = int(min(4 * support.mesh.area / cell_m**2 + 1, _SUPPORT_SAMPLES))
    points = trimesh.sample.sample_surface(support.mesh, count, seed=0)[0] - (*corner, level.height_m)
    cells, heights_m = (points[:, :2] // cell_m).astype(int).clip(0, np.array(floor.shape) - 1), points[:, 2]
    found, walls = np.zeros_like(floor), np.zeros_like(floor)
    found[tuple(cells[np.abs(heights_m) < _FLAT_M].T)] = True
    walls[tuple(cells[(heights_m > _FLAT_M) & (heights_m < min(level.headroom_m - 2 * _FLAT_M, _WALL_M))].T)] = True
    found = ndimage.grey_closing(found, 1 + int(SLOT_M / cell_m), mode="constant")
    return corner, cell_m, walls | ~(floor & found)


@numba.njit(cache=True)
def _draw(
    points: np.ndarray, cell_m: float, owner: int, heights: np.ndarray, owners: np.ndarray, nearby: np.ndarray
) -> None:
    for x, y, z in points:
        row, column = _cell(x, y, cell_m, heights)
        if z > heights[row, column]:
            heights[row, column], owners[row, column] = z, owner
            for near_row in range(max(row - _NEAR_CELLS, 0), min(row + _NEAR_CELLS + 1, len(heights))):
                for near_column in range(max(column - _NEAR_CELLS, 0), min(column + _NEAR_CELLS + 1, heights.shape[1])):
                    nearby[near_row, near_column] = max(nearby[near_row, near_column], z)


@numba.njit(cache=True, fastmath=True)
def _land(
    underside: np.ndarray,
    spots: np.ndarray,
    cell_m: float,
    heights: np.ndarray,
    nearby: np.ndarray,
    owners: np.ndarray,
    blocked: np.ndarray,
) -> np.ndarray:
    landings, needs_m = np.zeros((len(spots), LANDING_SIZE)), np.empty((2, len(underside)))
    angles = np.arange(6) * (math.pi / 6)
    cosines, sines = np.cos(angles), np.sin(angles)
    for spot in range(len(spots)):
        cos, sin, landing = math.cos(spots[spot, 2]), math.sin(spots[spot, 2]), landings[spot]
        height_m, blocked_points = -1e3, 0
        for point in range(len(underside)):
            x, y, z = underside[point, 0], underside[point, 1], underside[point, 2]
            row, column = _cell(spots[spot, 0] + cos * x - sin * y, spots[spot, 1] + sin * x + cos * y, cell_m, heights)
            needs_m[0, point] = heights[row, column] - z
            needs_m[1, point] = nearby[row, column] - z if nearby[row, column] > 0 else -1e3
            blocked_points += blocked[row, column]
            if needs_m[0, point] > height_m:
                height_m, landing[CARRIER] = needs_m[0, point], owners[row, column]
        reaches_m, near_points = np.full((len(TOLERANCES_M), 2, len(angles)), -1.0), 0
        for point in range(len(underside)):
            near_points += needs_m[1, point] > height_m - TOLERANCES_M[1]
            for rank in range(len(TOLERANCES_M)):
                if height_m - needs_m[0, point] < TOLERANCES_M[rank]:
                    for way in range(len(angles)):
                        along_m = underside[point, 0] * cosines[way] + underside[point, 1] * sines[way]
                        reaches_m[rank, 0, way] = max(reaches_m[rank, 0, way], along_m)
                        reaches_m[rank, 1, way] = max(reaches_m[rank, 1, way], -along_m)
                    break
        for rank in range(len(TOLERANCES_M)):
            reaches_m[rank] = np.maximum(reaches_m[rank], reaches_m[max(rank - 1, 0)])
            landing[HEIGHT + 1 + rank] = reaches_m[rank].min()
        landing[HEIGHT], landing[NEAR_SHARE] = height_m, near_points / len(underside)
        landing[BLOCKED_SHARE] = blocked_points / len(underside)
    return landings


@numba.njit(cache=True, fastmath=True)
def _slide(
    underside: np.ndarray, bottom_m: float, spots: np.ndarray, headings: np.ndarray, cell_m: float, heights: np.ndarray
) -> np.ndarray:
    for spot in range(len(spots)):
        cos, sin, point, clear = math.cos(spots[spot, 2]), math.sin(spots[spot, 2]), 0, 0
        for _ in range(sum(heights.shape)):
            # The point that collided last is the likeliest to collide again, so the search goes on from it.
            while clear < len(underside):
                x, y, z = underside[point, 0], underside[point, 1], underside[point, 2]
                cell = _cell(spots[spot, 0] + cos * x - sin * y, spots[spot, 1] + sin * x + cos * y, cell_m, heights)
                if heights[cell] > z - bottom_m + 1e-4:
                    break
                point, clear = (point + 1) % len(underside), clear + 1
            steps = 1.0 if clear < len(underside) else 0.5
            spots[spot, 0] += steps * cell_m * math.cos(headings[spot])
            spots[spot, 1] += steps * cell_m * math.sin(headings[spot])
            if clear == len(underside):
                break
            clear = 0
    return spots


@numba.njit(inline="always")
def _cell(x_m: float, y_m: float, cell_m: float, grid: np.ndarray) -> tuple[int, int]:
    """What lies beyond the map counts as on its border."""
    scale = 1 / cell_m
    return min(max(int(x_m * scale), 0), grid.shape[0] - 1), min(max(int(y_m * scale), 0), grid.shape[1] - 1)
