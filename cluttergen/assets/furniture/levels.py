"""The flat surfaces of a support on which objects can stand, found by casting rays at its triangles."""

from typing import Any, NamedTuple

import numpy as np
import trimesh

from cluttergen.assets.object_asset import MARGIN_M
from cluttergen.assets.simplification import spread_from_above
from common.geometry.convex_decomposition import Component, ray_caster, rays

LEAST_HEADROOM_M = 0.03

_PROBES = 32
"""Vertical lines on each side of the grid that finds the floors."""
_FLAT_WITHIN_M = 0.002
_LEAST_SHARE = 0.08
"""Of the footprint, for a surface to count as a level."""
_WHOLE_SHARE = 0.8
"""A level whose rectangle covers less of the footprint than this gets a region of its own."""
_OBSTACLES, _OBSTACLE_HEIGHT_M = 256, 0.15
_ELEVATIONS = np.radians([3, 20, 45]).repeat(32)
_AZIMUTHS = np.arange(96) * (2 * np.pi / 32 + 0.002)
_WAYS_OUT = np.column_stack([np.cos(_AZIMUTHS), np.sin(_AZIMUTHS), np.tan(_ELEVATIONS)])
_LEAST_WAYS_OUT = 3
"""A ray or two can slip through the gap round a door."""


class Level(NamedTuple):
    """A flat surface: a table's top, a bin's floor or a shelf's board."""

    height_m: float
    headroom_m: float
    share: float
    """Of the support's footprint."""
    obstacles: np.ndarray
    """[K, 3] on the walls above it and where it has no floor. The first few already cover them all."""
    rectangle: tuple[float, ...] | None = None
    """Its centre and half extents, if it is much smaller than the footprint, as beside an open door."""


def find_levels(parts: list[Component], half_extents: np.ndarray) -> tuple[list[Level], list[Level]]:
    """The levels that can be seen from outside, and those that are shut in, each from the lowest up."""
    surface, caster = ray_caster(np.vstack([part.triangles for part in parts]))
    centres = (np.arange(_PROBES) + 0.5) * 2 / _PROBES - 1
    spots = np.stack(np.meshgrid(centres, centres), 2).reshape(-1, 2) * half_extents[:2]
    rows, heights_m, headroom_m, faces, is_lowest = _floors(caster, spots)
    starts = np.column_stack([spots[rows], heights_m + LEAST_HEADROOM_M / 2])
    blocked = caster.test_occlusions(rays(starts[:, None], _WAYS_OUT), nthreads=1).numpy()
    is_open = np.isinf(headroom_m) | ((~blocked).sum(1) >= _LEAST_WAYS_OUT)
    # There is room within a solid board too, above its underside. Only a convex part's normals can be trusted.
    is_convex = np.repeat([part.hull is not None for part in parts], [len(part.triangles) for part in parts])
    is_shut_in = ~is_open & ~np.where(is_convex[faces], surface.face_normals[faces, 2] < 0, is_lowest)
    samples = trimesh.sample.sample_surface(surface, 20_000, seed=0)[0]

    def levels(free: np.ndarray) -> list[Level]:
        found = []
        while free.any():
            values, counts = np.unique(heights_m[free].round(4), return_counts=True)
            on_level = free & (np.abs(heights_m - values[counts.argmax()]) < _FLAT_WITHIN_M)
            has_floor, free = np.isin(np.arange(len(spots)), rows[on_level]), free & ~on_level
            if has_floor.mean() >= _LEAST_SHARE:
                room_m = np.quantile(headroom_m[on_level], 0.5, method="lower")
                found.append(_level(np.median(heights_m[on_level]), room_m, spots, has_floor, samples))
        return sorted(found, key=lambda level: level.height_m)

    return levels(is_open), levels(is_shut_in)


def _floors(caster: Any, spots: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each place above a spot that has room: its spot, height, headroom and face, and whether it is the lowest."""
    hits = caster.list_intersections(rays(np.insert(spots, 2, -0.5, axis=1), np.eye(3)[2]), nthreads=1)
    rows, heights_m, faces = (hits[name].numpy() for name in ("ray_ids", "t_hit", "primitive_ids"))
    order = np.lexsort([heights_m, rows])
    rows, heights_m, faces = rows[order].astype(int), (heights_m[order].astype(float) - 0.5).round(6), faces[order]
    headroom_m = np.where(np.diff(rows, append=-1) == 0, np.diff(heights_m, append=0), np.inf)
    is_lowest = np.diff(rows, prepend=-1) != 0
    return tuple(values[headroom_m > LEAST_HEADROOM_M] for values in (rows, heights_m, headroom_m, faces, is_lowest))


def _level(height_m: float, room_m: float, spots: np.ndarray, has_floor: np.ndarray, samples: np.ndarray) -> Level:
    above_m, cell_m = samples[:, 2] - height_m, np.ptp(spots, axis=0) / (_PROBES - 1)
    walls = samples[(above_m > 2 * _FLAT_WITHIN_M) & (above_m < min(room_m - 0.01, _OBSTACLE_HEIGHT_M))]
    gaps = np.insert(spots[~has_floor], 2, height_m + _OBSTACLE_HEIGHT_M / 3, axis=1)
    low, high, rectangle = spots[has_floor].min(0) - cell_m / 2, spots[has_floor].max(0) + cell_m / 2, None
    if np.prod((high - low) / cell_m) < _WHOLE_SHARE * len(spots):
        centre, half_m = (low + high) / 2, (high - low) / 2
        walls = walls[(np.abs(walls[:, :2] - centre) < half_m + cell_m).all(1)]
        gaps, rectangle = gaps[(np.abs(gaps[:, :2] - centre) < half_m).all(1)], (*centre.tolist(), *half_m.tolist())
    obstacles = np.vstack([walls, gaps])
    obstacles = obstacles[spread_from_above(obstacles * (1, 1, 0), _OBSTACLES)]
    return Level(float(height_m) + MARGIN_M, float(room_m), float(has_floor.mean()), obstacles, rectangle)
