"""Convex pieces for a bowl, a mug or a bin, which PyBullet would otherwise fill in.

A general decomposition takes many seconds and gives dozens of pieces, some under the base, where they make it rock. A
vessel is cut into one floor and a ring of staves, as a barrel is.
"""

import heapq
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import trimesh
from scipy.spatial import ConvexHull, QhullError

from cluttergen.assets.simplification import thinned_hull

_SAMPLES, _CELLS = 40_000, 40
_LEAST_DEPTH_M, _LEAST_WIDTH_M, _LEAST_SHARE = 0.008, 0.03, 0.1
"""A cavity is so deep on average and so wide, and has this share of the height and of the view into it."""
_SAME_SIZE_M = 0.003
_STAVES, _STAVE_SAMPLES = 12, 6000
_LEAST_GAIN = 0.006
"""A stave is split if that frees this share of the cavity."""
_FLOOR_M = 0.002
_TURNS = [np.roll(np.eye(3), -axis, 0) * (1, sign, sign) for sign in (1, -1) for axis in range(3)]
"""Rotations that bring each of the six axis directions up."""


class Cavity(NamedTuple):
    """What water would fill, with z up."""

    volume_m3: float
    centre: np.ndarray
    floor_m: float


def hollow_hulls(look: trimesh.Trimesh, hulls: list[np.ndarray]) -> list[np.ndarray] | None:
    """Convex pieces in the shape of `look`, if it has a cavity along an axis that its collision `hulls` fill."""
    vertices = np.vstack(hulls)
    if np.abs(look.bounds - (vertices.min(0), vertices.max(0))).max() > _SAME_SIZE_M or look.area == 0:
        return None
    points = trimesh.sample.sample_surface(look, _SAMPLES, seed=0)[0]
    cavities = [(cavity, turn) for turn in _TURNS if (cavity := _find_cavity(points @ turn.T))]
    if not cavities:
        return None
    cavity, turn = max(cavities, key=lambda found: found[0].volume_m3)
    if not any(_contains(hull, cavity.centre @ turn) for hull in hulls):
        return None
    # The hulls' own corners keep the size and the base as they were.
    corners = vertices[ConvexHull(vertices).vertices]
    points = np.vstack([points[:_STAVE_SAMPLES], _edge_points(look), corners]) @ turn.T
    return [thinned_hull(piece) @ turn for piece in _cut(points, cavity)]


def _find_cavity(points: np.ndarray) -> Cavity | None:
    low, cell_m = points[:, :2].min(0), np.ptp(points[:, :2], axis=0) / _CELLS + 1e-9
    tops = np.full((_CELLS, _CELLS), -np.inf)
    np.maximum.at(tops, tuple(((points[:, :2] - low) // cell_m).astype(int).T), points[:, 2])
    rims = [
        np.flip(np.maximum.accumulate(np.flip(tops, flips), axis), flips) for axis in (0, 1) for flips in ((), axis)
    ]
    covered = np.isfinite(tops)
    depths_m = np.where(covered, np.min(rims, 0), 0) - np.where(covered, tops, 0)
    wet = depths_m > _LEAST_DEPTH_M / 2
    if wet.sum() < max(_LEAST_SHARE * covered.sum(), _LEAST_WIDTH_M**2 / cell_m.prod()):
        return None
    if depths_m[wet].mean() < max(_LEAST_DEPTH_M, _LEAST_SHARE * np.ptp(points[:, 2])):
        return None
    middle = low + (np.average(np.argwhere(wet), 0, depths_m[wet]) + 0.5) * cell_m
    floor_m = float(np.quantile(tops[wet], 0.15))
    centre = np.array([*middle, floor_m + np.quantile(depths_m[wet], 0.85) / 2])
    return Cavity(float(depths_m[wet].sum() * cell_m.prod()), centre, floor_m)


def _contains(hull: np.ndarray, point: np.ndarray) -> bool:
    return bool((ConvexHull(hull).equations @ (*point, 1) < 0).all())


def _edge_points(mesh: trimesh.Trimesh) -> np.ndarray:
    """Points along the edges. Few random points land on a thin rim."""
    ends = mesh.vertices[mesh.edges_unique]
    rng, lengths = np.random.default_rng(0), mesh.edges_unique_length
    starts, stops = ends[rng.choice(len(ends), _STAVE_SAMPLES, p=lengths / lengths.sum())].transpose(1, 0, 2)
    return np.vstack([mesh.vertices, starts + rng.random((_STAVE_SAMPLES, 1)) * (stops - starts)])


def _cut(points: np.ndarray, cavity: Cavity) -> list[np.ndarray]:
    """The floor, and the staves. From four, the split that frees the most room is made until none frees much."""
    floor_m = cavity.floor_m + _FLOOR_M
    wall = points[points[:, 2] > floor_m - _FLOOR_M / 2]
    azimuths = np.arctan2(*(wall - cavity.centre)[:, 1::-1].T)
    heap: list[tuple[float, int, np.ndarray, np.ndarray]] = []
    serial = itertools.count()

    def add(rows: np.ndarray) -> None:
        if whole_m3 := _volume(wall[rows]):
            left_m3, side = min(
                (
                    ((_volume(wall[rows[side]]) or whole_m3) + (_volume(wall[rows[~side]]) or whole_m3), side)
                    for side in _splits(wall[rows] - cavity.centre, azimuths[rows])
                ),
                key=lambda split: split[0],
            )
            heapq.heappush(heap, (left_m3 - whole_m3, next(serial), rows, side))

    for quarter in range(-2, 2):
        add(np.flatnonzero(azimuths // (np.pi / 2) == quarter))
    while heap and len(heap) < _STAVES and -heap[0][0] > _LEAST_GAIN * cavity.volume_m3:
        *_, rows, side = heapq.heappop(heap)
        add(rows[side])
        add(rows[~side])
    return [points[points[:, 2] <= floor_m], *(wall[rows] for *_, rows, _ in sorted(heap, key=lambda stave: stave[1]))]


def _splits(points: np.ndarray, azimuths: np.ndarray) -> Iterator[np.ndarray]:
    """Down the middle, down the farthest corner, and across at two heights."""
    yield azimuths > (azimuths.min() + azimuths.max()) / 2
    yield azimuths > azimuths[np.linalg.norm(points[:, :2], axis=1).argmax()]
    for share in (0.2, 0.5):
        yield points[:, 2] > points[:, 2].min() + share * np.ptp(points[:, 2])


def _volume(points: np.ndarray) -> float:
    try:
        return float(ConvexHull(points).volume)
    except (QhullError, ValueError):  # There are too few, or they lie in a plane.
        return 0.0
