"""Convex shapes that keep a support hollow, and the surfaces among them on which objects can stand."""

from typing import NamedTuple

import numpy as np
import trimesh
from scipy.spatial import ConvexHull

from cluttergen.assets.sources import convex_hull
from common.geometry.meshes import decimate

_CONVEX_WITHIN_M = 0.001
_SKIN_M = 0.002
_SKIN_TRIANGLES = 600


class Block(NamedTuple):
    """The vertices of a convex shape. A part of the skin under an object's bottom is no floor, though it has a top."""

    vertices: np.ndarray
    can_be_floor: bool = True


def is_convex(mesh: trimesh.Trimesh) -> bool:
    """Whether the mesh is the whole surface of its hull. An open box lies on its hull, but lacks the lid."""
    hull = convex_hull(mesh.vertices)
    planes, centres = _planes(hull.vertices), mesh.triangles_center[:: len(mesh.faces) // 2000 + 1]
    depths_m = -(centres @ planes[:, :3].T + planes[:, 3]).max(1)
    is_flat = hull.volume < _CONVEX_WITHIN_M * hull.area
    return bool(depths_m.max() < _CONVEX_WITHIN_M and mesh.area > (0.48 if is_flat else 0.97) * hull.area)


def convex_blocks(piece: trimesh.Trimesh) -> list[Block]:
    """A piece's convex parts as they are, and a thin slab behind each face of the others.

    A general decomposition would round a bin's floor off, and nothing would come to rest on it.
    """
    blocks = []
    for part in piece.split(only_watertight=False, repair=False):
        if is_convex(part):
            blocks.append(Block(np.array(convex_hull(part.vertices).vertices)))
            continue
        closed, part = part.is_watertight, decimate(part, _SKIN_TRIANGLES)
        part.fix_normals()
        merged = [faces for faces in part.facets if _is_convex_polygon(part, faces)]
        single = set(np.flatnonzero(part.area_faces > 1e-9)).difference(*merged)
        for faces in [*merged, *([face] for face in sorted(single))]:
            corners, normal = part.vertices[np.unique(part.faces[faces])], part.face_normals[faces[0]]
            # A sheet has no inside, so its floors are thickened downwards.
            normal = normal if closed or normal[2] >= 0 else -normal
            blocks.append(Block(np.vstack([corners, corners - _SKIN_M * normal]), normal[2] > 0))
    return blocks


def floors_under(spots: np.ndarray, blocks: list[Block]) -> tuple[np.ndarray, np.ndarray]:
    """[S, blocks] twice: the height of each top at the spots [S, 2], or else NaN, and the free height above it."""
    bottoms, tops = np.full((2, len(spots), len(blocks)), np.nan)
    for index, block in enumerate(blocks):
        planes = _planes(block.vertices)
        # A vertical line is inside where slope · z ≤ room for every plane.
        room, slope = -(spots @ planes[:, :2].T + planes[:, 3]), planes[:, 2]
        up, down = slope > 1e-6, slope < -1e-6
        top, bottom = (room[:, up] / slope[up]).min(1), (room[:, down] / slope[down]).max(1)
        inside = (bottom <= top) & (room[:, ~(up | down)] >= -1e-9).all(1)
        bottoms[inside, index], tops[inside, index] = bottom[inside], top[inside]
    headroom = np.empty_like(tops)
    for index in range(len(blocks)):
        higher = tops > tops[:, index, None] + _CONVEX_WITHIN_M
        headroom[:, index] = np.where(higher, bottoms, np.inf).min(1) - tops[:, index]
    return np.where([block.can_be_floor for block in blocks], tops, np.nan), headroom


def _planes(vertices: np.ndarray) -> np.ndarray:
    return ConvexHull(vertices).equations


def _is_convex_polygon(mesh: trimesh.Trimesh, faces: np.ndarray) -> bool:
    area = mesh.area_faces[faces].sum()
    if area < 1e-9:
        return False
    corners = mesh.vertices[np.unique(mesh.faces[faces])]
    in_plane = np.linalg.svd(corners - corners.mean(0), full_matrices=False)[2][:2]
    return bool(ConvexHull(corners @ in_plane.T, qhull_options="QJ").volume < 1.001 * area)
