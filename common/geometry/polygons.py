"""Cutting a mesh's polygons into triangles."""

import mapbox_earcut
import numpy as np


def triangulate(vertices: np.ndarray, corners: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Triangulate polygons, concave ones included, keeping their winding.

    `corners` lists the vertices of each polygon in turn, and `sizes` how many each has. Returns the triangles [n, 3] as
    positions in `corners`, so that they index UVs too, and the polygon [n] that each came from.
    """
    sizes = sizes.astype(np.int64)
    if (sizes == 3).all():
        return np.arange(3 * len(sizes)).reshape(-1, 3), np.arange(len(sizes))
    starts, triangles = np.cumsum(sizes) - sizes, [np.zeros((0, 3), np.int64)]
    for size in np.unique(sizes[sizes >= 3]):
        rings = starts[sizes == size, None] + np.arange(size)
        points = vertices[corners[rings]].astype(float)
        points -= points[:, :1]
        following = np.roll(points, -1, axis=1)
        normals, edges = np.cross(points, following).sum(1), following - points
        # A fan from the first corner is right if the polygon is convex; a repeated corner can hide a turn.
        turns = np.einsum("pcx,px->pc", np.cross(edges, np.roll(edges, -1, axis=1)), normals)
        concave = (turns < 0).any(1) | (~edges.any(2)).any(1)
        cuts = np.array([(0, 1, 2), (2, 3, 0)]) if size == 4 else fan(np.arange(size))
        triangles.append(rings[~concave][:, cuts].swapaxes(0, 1).reshape(-1, 3))
        triangles += [rings[index][_clip_ears(points[index], normals[index])] for index in np.flatnonzero(concave)]
    joined = np.vstack(triangles)
    return joined, np.searchsorted(starts, joined[:, 0], side="right") - 1


def fan(corners: np.ndarray) -> np.ndarray:
    """The triangles [n - 2, 3] that share the first corner."""
    return np.column_stack([np.repeat(corners[:1], len(corners[2:])), corners[1:-1], corners[2:]])


def strip(corners: np.ndarray) -> np.ndarray:
    """The triangles [n - 2, 3] of each three corners in a row, all wound as the first is."""
    triangles = np.column_stack([corners[:-2], corners[1:-1], corners[2:]])
    triangles[1::2] = triangles[1::2, [1, 0, 2]]
    return triangles


def lacks_last_digits(corners: np.ndarray, sizes: np.ndarray, last_word: str) -> bool:
    """Whether a text file's last word is no vertex beside its last polygon, but begins the number of one."""
    if last_word != str(corners[-1]):
        return False
    polygons, size = np.repeat(np.arange(len(sizes)), sizes), sizes[-1]
    near, near_too = (
        corners[np.isin(polygons, polygons[:-size][corners[:-size] == corners[at]])] for at in (-size, -2)
    )
    shared = set(map(str, np.intersect1d(near, near_too))) - set(map(str, corners[-size:-1]))
    return last_word not in shared and any(number.startswith(last_word) for number in shared)


def _clip_ears(points: np.ndarray, normal: np.ndarray) -> np.ndarray:
    flat = np.delete(points, np.abs(normal).argmax(), axis=1)
    triangles = mapbox_earcut.triangulate_float64(np.ascontiguousarray(flat), np.array([len(flat)], np.uint32))
    triangles = triangles.reshape(-1, 3)
    a, b, c = points[triangles.T]
    return triangles if np.cross(b - a, c - a).sum(0) @ normal >= 0 else triangles[:, ::-1]
