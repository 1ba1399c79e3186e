"""The turns that leave an object looking the same, in shape and in colour. BOP's pose errors forgive these."""

import math
from typing import NamedTuple

import numpy as np
import trimesh
from numpy.typing import ArrayLike
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from cluttergen.graphics.baking import sample
from cluttergen.graphics.visual_mesh import VisualMesh

_POINTS, _PROBES, _QUICK_PROBES = 30_000, 2500, 16
_SHAPE_TOLERANCE = 0.012
"""Of the bounding sphere's diameter: enough for a scan's roughness, or the facets of a cylinder."""
_COLOUR_TOLERANCE, _STRAY_SHARE = 0.12, 0.002
_MAX_ORDER = 64
_ANY_ANGLES = (0.05, 0.13, 0.41, 1.0, 2.3)
"""In radians. No small whole number of any of them makes a full turn."""
_SAME_TURN = 1 + 2 * math.cos(math.radians(2.5))
"""Two rotations are the same if the trace of one, times the other's inverse, is above this."""


class Symmetries(NamedTuple):
    """All turn about `centre`."""

    centre: np.ndarray
    discrete: list[np.ndarray]
    """Rotation matrices, without the identity and without those that the continuous ones give."""
    continuous: list[np.ndarray]
    """Axes."""


def find_symmetries(visual: VisualMesh) -> Symmetries:
    surface = _ColouredSurface(visual)
    spreads, axes = np.linalg.eigh(surface.covariance)
    # An axis of three or more folds has equal spreads across it, which leaves the other principal axes undetermined.
    is_round = [np.ptp(np.delete(spreads, index)) < 0.2 * np.delete(spreads, index).max() for index in range(3)]
    if continuous := [axis for axis in axes.T if surface.is_kept_by(_turns(axis, _ANY_ANGLES))]:
        # With one flip, the continuous turns give all the others. A sphere has three axes, and needs none.
        flip = _turns(axes.T[np.abs(continuous[0] @ axes).argmin()], [math.pi])
        return Symmetries(
            surface.centre, [*flip] if len(continuous) == 1 and surface.is_kept_by(flip) else [], continuous
        )
    group = np.eye(3)[None]
    for axis in [*(surface.hull_axes() if all(is_round) else ()), *axes.T]:
        for order in range(_MAX_ORDER, 1, -1):
            # A turn by a few degrees hardly moves any shape, so it counts only if its multiples do.
            powers = np.unique(np.maximum([1, order // 8, order // 5, order // 3, order // 2], 1))
            if surface.is_kept_by(turns := _turns(axis, powers * math.tau / order)):
                group = _extended(group, turns[0])
                break
    for flip in (surface.best_flip(axis) for axis, has_ring in zip(axes.T, is_round, strict=True) if has_ring):
        if surface.is_kept_by(flip[None]):
            group = _extended(group, flip)
    return Symmetries(surface.centre, list(group[1:]), [])


def _extended(group: np.ndarray, turn: np.ndarray) -> np.ndarray:
    """All products of the rotations. If they never close, `turn` only nearly fits, and is left out."""
    found, done = group, 0
    while done < len(found):
        for product in found[done] @ np.concatenate([group, turn[None]]):
            if np.einsum("nij,ij->n", found, product).max() < _SAME_TURN:
                found = np.concatenate([found, product[None]])
        if len(found) > 2 * _MAX_ORDER:
            return group
        done += 1
    return found


def mean_colour(visual: VisualMesh) -> np.ndarray:
    return _sample_points(visual, _PROBES)[2].mean(0)


class _ColouredSurface:
    """Points on a mesh, about the centroid of its surface, which every symmetry leaves in place."""

    def __init__(self, visual: VisualMesh) -> None:
        triangles = visual.vertices.astype(float)[visual.faces]
        areas = trimesh.triangles.area(triangles)
        self.centre = np.average(triangles.mean(1), axis=0, weights=areas)
        corners = triangles - self.centre
        moments = np.concatenate([corners, corners.sum(1, keepdims=True)], axis=1) * np.sqrt(areas)[:, None, None]
        self.covariance = moments.reshape(-1, 3).T @ moments.reshape(-1, 3)
        points, self._normals, self._colours = _sample_points(visual, _POINTS)
        self._points, self._vertices = points - self.centre, visual.vertices - self.centre
        self._tree, self._spacing = KDTree(self._points), math.sqrt(areas.sum() / _POINTS)
        self._tolerance = _SHAPE_TOLERANCE * 2 * np.linalg.norm(self._vertices, axis=1).max()

    def is_kept_by(self, turns: np.ndarray) -> bool:
        """Whether each of the rotations [n, 3, 3] is a symmetry."""
        for count, share in ((_QUICK_PROBES, 0.1), (_PROBES, _STRAY_SHARE)):
            if (self._errors(turns, count) > 1).mean(1).max() > share:
                return False
        return True

    def best_flip(self, axis: np.ndarray) -> np.ndarray:
        """Of the half turns about lines across `axis`, that which fits best."""
        across, best = np.linalg.svd(axis[None])[2][1], 0.0
        for reach, steps in ((math.pi / 2, 91), (0.02, 21), (0.001, 11)):
            angles = best + np.linspace(-reach, reach, steps)
            flips = _turns(_turns(axis, angles) @ across, [math.pi])
            best = angles[row := self._errors(flips, 96).mean(1).argmin()]
        return flips[row]

    def hull_axes(self) -> list[np.ndarray]:
        """Towards the largest faces and the farthest corners, where the axes of a cube and its kin are."""
        hull = trimesh.convex.convex_hull(self._vertices / self._tolerance)
        faces = hull.facets_normal[np.argsort(-hull.facets_area)[:4]] if len(hull.facets) else np.empty((0, 3))
        corners = hull.vertices[np.argsort(-np.linalg.norm(hull.vertices, axis=1))[:4]]
        return [*faces, *trimesh.unitize(corners)]

    def _errors(self, turns: np.ndarray, count: int) -> np.ndarray:
        """[turns, count]: how far each point lands from the surface or from its own colour, in tolerances."""
        moved = self._points[:count] @ turns.swapaxes(1, 2)
        distances, rows = self._tree.query(moved, 6, distance_upper_bound=2 * self._tolerance + 3 * self._spacing)
        rows = rows % _POINTS
        heights = np.abs(np.einsum("tnkx,tnkx->tnk", moved[:, :, None] - self._points[rows], self._normals[rows]))
        gaps = np.maximum(heights, distances - 2 * self._spacing) / self._tolerance
        # A point between two colours may have any colour between them.
        near, own = self._colours[rows], self._colours[:count]
        differences = np.maximum(near.min(2) - own, own - near.max(2)).max(2) / _COLOUR_TOLERANCE
        return np.maximum(gaps.min(2), differences).clip(0, 2)


def _sample_points(visual: VisualMesh, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Random points on the surface, with their faces' normals and their colours."""
    rng, triangles = np.random.default_rng(0), visual.vertices.astype(float)[visual.faces]
    crosses = trimesh.triangles.cross(triangles)
    areas = np.linalg.norm(crosses, axis=1)
    faces, weights = rng.choice(len(areas), count, p=areas / areas.sum()), rng.dirichlet((1, 1, 1), count)
    colours, first = np.empty((count, 3)), 0
    for part in visual.parts:
        is_own = (first <= faces) & (faces < first + len(part.faces))
        values = (part.vertex_colours if part.uv is None else part.uv)[part.faces[faces[is_own] - first]]
        values = np.einsum("nk,nkx->nx", weights[is_own], values)
        colours[is_own], first = values if part.uv is None else sample(part.image(), values), first + len(part.faces)
    return np.einsum("nk,nkx->nx", weights, triangles[faces]), crosses[faces] / areas[faces, None], colours


def _turns(axes: np.ndarray, angles: ArrayLike) -> np.ndarray:
    """[n, 3, 3], from one axis and n angles, or n axes and one angle."""
    return Rotation.from_rotvec(np.asarray(angles)[:, None] * axes).as_matrix()
