"""Where an object can be grasped, and where another can rest on it. Both take convex pieces that stand on z = 0."""

from typing import NamedTuple

import numpy as np
import trimesh
from scipy import ndimage
from scipy.spatial import ConvexHull

from common.geometry.convex_decomposition import convex_hull
from common.geometry.meshes import join

_SAMPLES, _YAWS = 30_000, 120
_FINGER_HALF_WIDTH_M, _FINGERTIP_M = 0.007, 0.0114
"""The fingertips reach this far below the middle of a grasp."""
_LARGEST_OFFSET_M = 0.02
"""A grasp is at most this far to the side of the centre of mass, so that the object hangs level."""
_ERROR_CELLS, _ERROR_YAWS = 5, 2
"""How far off a real hand may be: 5 mm to the side, and 6°."""
_SYMMETRIC_WITHIN = 0.12
_CELL_M, _LEVEL_M, _LEAST_RADIUS_M = 0.001, 0.003, 0.01


class Grasp(NamedTuple):
    centre: np.ndarray
    """[2]: midway between the fingers."""
    yaw: float
    """The direction in which the jaw opens."""
    width_m: float
    symmetry: int
    """See `ObjectModel.symmetry`."""


class Support(NamedTuple):
    centre: np.ndarray
    """[2]: where there is most room."""
    is_hollow: bool
    thickness_m: float
    support_radius_m: float
    floor_rise_m: float


def find_grasp(hulls: list[np.ndarray], limits_m: tuple[float, float]) -> Grasp:
    """A narrow grasp from above, near the centre of mass, whose width changes little if the hand is slightly off.

    Such a grasp is on opposed faces. Where the width does change, the jaw squeezes the object out.
    Its width is outside `limits_m` only if every grasp's is.
    """
    pieces = [convex_hull(hull) for hull in hulls]
    centre = np.average([piece.center_mass[:2] for piece in pieces], 0, [piece.volume for piece in pieces])
    points = trimesh.sample.sample_surface(join(pieces), _SAMPLES, seed=0)[0]
    points = points[points[:, 2] > points[:, 2].max() / 2 - _FINGERTIP_M]
    yaws = np.linspace(0, 2 * np.pi, _YAWS, endpoint=False)
    # As complex numbers, turned so that the jaw opens along the real axis.
    turned = ((points[:, :2] - centre) @ (1, 1j)) * np.exp(-1j * yaws)[:, None]
    offsets_m, (left_m, right_m) = _finger_contacts(turned)
    widths_m = np.maximum(right_m - left_m, 0)
    nearby = {"size": (2 * _ERROR_YAWS + 1, 2 * _ERROR_CELLS + 1), "mode": ("wrap", "nearest")}
    widest_m, narrowest_m = ndimage.maximum_filter(widths_m, **nearby), ndimage.minimum_filter(widths_m, **nearby)
    # Among equally good grasps, as round a mug, prefer the one that leaves a handle furthest to the side.
    costs_m = widths_m + 0.8 * np.abs(offsets_m) + 0.1 * np.ptp(turned.real, 1)[:, None]
    costs_m += 1.5 * (widest_m - narrowest_m) + (widths_m < limits_m[0]) + 100 * np.maximum(widths_m - limits_m[1], 0)
    costs_m[(widths_m == 0) | (np.abs(offsets_m) > _LARGEST_OFFSET_M)] = np.inf
    best = turn, cell = divmod(int(costs_m.argmin()), len(offsets_m))
    middle = ((left_m[best] + right_m[best]) / 2 + 1j * offsets_m[cell]) * np.exp(1j * yaws[turn])
    reach_m = (turned - middle * np.exp(-1j * yaws)[:, None]).real.max(1)
    return Grasp(centre + np.array([middle.real, middle.imag]), yaws[turn], float(widths_m[best]), _symmetry(reach_m))


def _finger_contacts(turned: np.ndarray) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
    """Offsets [N] to the side of the centre, and where either finger meets the object at each yaw and offset [Y, N]."""
    cells = round((_LARGEST_OFFSET_M + _FINGER_HALF_WIDTH_M) / _CELL_M) + _ERROR_CELLS + 1
    columns = np.rint(turned.imag / _CELL_M).astype(int).clip(-cells, cells) + cells
    reaches_m = np.full((2, _YAWS, 2 * cells + 1), -1.0)
    for reach_m, sign in zip(reaches_m, (-1, 1), strict=True):
        np.maximum.at(reach_m, (np.arange(_YAWS)[:, None], columns), sign * turned.real)
    left_m, right_m = ndimage.maximum_filter1d(reaches_m, round(2 * _FINGER_HALF_WIDTH_M / _CELL_M) + 1)
    return _CELL_M * np.arange(-cells, cells + 1), (-left_m, right_m)


def _symmetry(reach_m: np.ndarray) -> int:
    """From how far the outline reaches in each direction. The fingers can always swap sides, which makes 2."""
    tolerance_m = _SYMMETRIC_WITHIN * reach_m.min()
    if np.ptp(reach_m) < tolerance_m:
        return 0
    return next((n for n in (6, 4) if np.abs(reach_m - np.roll(reach_m, _YAWS // n)).max() < tolerance_m), 2)


def find_support(hulls: list[np.ndarray]) -> Support:
    """The widest place in the hollow that water would fill or, if there is none, on the top."""
    corner, tops_m = _height_map(hulls)
    rims_m = [
        np.flip(np.maximum.accumulate(np.flip(tops_m, flip), axis), flip) for axis in (0, 1) for flip in ((), axis)
    ]
    room_m = _CELL_M * ndimage.distance_transform_edt((np.min(rims_m, 0) - tops_m > _LEVEL_M) & (tops_m > 0))
    if not (is_hollow := room_m.max() >= _LEAST_RADIUS_M):
        room_m = _CELL_M * ndimage.distance_transform_edt(tops_m > max(tops_m.max() - _LEVEL_M, 0))
    # A long tray has as much room all along its middle line.
    widest = np.argwhere(room_m >= room_m.max() - _CELL_M / 2)
    cell = widest[np.linalg.norm(widest - widest.mean(0), axis=1).argmin()]
    radius_m, distances_m = room_m[*cell], _CELL_M * np.hypot(*(np.indices(tops_m.shape) - cell[:, None, None]))
    floor_m, highest_m = (tops_m[distances_m <= within_m].max() for within_m in (_LEAST_RADIUS_M / 2, 0.9 * radius_m))
    return Support(
        corner + _CELL_M * cell, is_hollow, float(floor_m), float(radius_m), float(max(highest_m - floor_m, 0))
    )


def _height_map(hulls: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The place [2] of the first cell, and the highest surface in each, with a border of bare table."""
    points = np.vstack(hulls)[:, :2]
    corner = points.min(0) - _CELL_M
    cells = corner + _CELL_M * np.moveaxis(np.indices((np.ptp(points, axis=0) / _CELL_M).astype(int) + 3), 0, -1)
    tops_m = np.zeros(cells.shape[:2])
    for hull in hulls:
        planes, outline = ConvexHull(hull, qhull_options="QJ").equations, ConvexHull(hull[:, :2], qhull_options="QJ")
        under = (cells @ outline.equations[:, :2].T + outline.equations[:, 2] < 1e-5).all(2)
        roof = planes[planes[:, 2] > 0.01]
        heights_m = (-(cells[under] @ roof[:, :2].T + roof[:, 3]) / roof[:, 2]).min(1, initial=hull[:, 2].max())
        tops_m[under] = np.maximum(tops_m[under], heights_m)
    return corner, tops_m
