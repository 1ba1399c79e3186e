"""Vertex normals that are smooth over curves and sharp at edges."""

import math

import numpy as np
import trimesh
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

_CREASE = math.radians(40)


def crease_normals(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Split the vertices along creases. Returns the old row of each new vertex, the new faces, and the normals.

    Vertices that a texture's seam has split share their normal.
    """
    if not len(faces):
        return faces.ravel(), faces, np.zeros((0, 3))
    crosses = trimesh.triangles.cross(vertices[faces])
    directions = _unit(crosses)
    # A corner also stands for the edge from it to the next corner of its face.
    corners = np.arange(faces.size)
    following = corners.reshape(-1, 3)[:, [1, 2, 0]].ravel()
    starts = trimesh.grouping.unique_rows(vertices)[1][faces.ravel()].astype(np.int64)
    edges, reversed_edges = starts * len(vertices) + starts[following], starts[following] * len(vertices) + starts
    order = np.argsort(edges, kind="stable")
    opposite = order[np.searchsorted(edges, reversed_edges, sorter=order).clip(max=faces.size - 1)]
    cosines = (directions[corners // 3] * directions[opposite // 3]).sum(1)
    smooth = (edges[opposite] == reversed_edges) & (cosines > math.cos(_CREASE))
    links = coo_array((np.ones(smooth.sum()), (corners[smooth], following[opposite[smooth]])), (faces.size,) * 2)
    fans = connected_components(links, directed=False)[1].astype(np.int64)
    sums = np.column_stack([np.bincount(fans, axis.repeat(3)) for axis in crosses.T])
    _, first, new_faces = np.unique(faces.ravel() * np.int64(faces.size) + fans, return_index=True, return_inverse=True)
    return faces.ravel()[first], new_faces.reshape(-1, 3), _unit(sums[fans[first]])


def two_sided_faces(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """[faces]: which have a reversed face in the same place, even if a polygon's two sides were cut differently."""
    corners = trimesh.grouping.unique_rows(vertices)[1][faces]
    angles = np.nan_to_num(trimesh.triangles.angles(vertices[faces]))
    weighted = angles[..., None] * _unit(trimesh.triangles.cross(vertices[faces]))[:, None]
    # Round a vertex of a two-sided sheet, the normals cancel when each is weighted by its corner's angle.
    sums = np.column_stack([np.bincount(corners.ravel(), axis) for axis in weighted.reshape(-1, 3).T])
    cancels = np.linalg.norm(sums, axis=1) < 0.02 * np.bincount(corners.ravel(), angles.ravel())
    same = trimesh.grouping.unique_rows(np.sort(corners, axis=1))[1]
    winding = np.sign(corners - np.roll(corners, 1, axis=1)).sum(1)
    has_twin = np.abs(np.bincount(same, winding)) < np.bincount(same, np.abs(winding))
    return cancels[corners].all(1) | has_twin[same]


def _unit(vectors: np.ndarray) -> np.ndarray:
    """A face with no area points up, since glTF allows only unit normals."""
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.where(lengths > 0, vectors / np.where(lengths > 0, lengths, 1), (0.0, 0.0, 1.0))
