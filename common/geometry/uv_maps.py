"""UVs for shapes that have none, so that they can show a texture."""

import numpy as np
import trimesh


def box_uv(mesh: trimesh.Trimesh) -> np.ndarray:
    """[faces, 3, 2]: the whole image on each side of the bounding box, upright on the four that stand."""
    shares = (mesh.triangles - mesh.bounds[0]) / np.maximum(mesh.extents, 1e-12)
    axis = np.abs(mesh.face_normals).argmax(1)
    uv = np.take_along_axis(shares, np.array([(1, 2), (0, 2), (0, 1)])[axis][:, None], axis=2)
    is_mirrored = (mesh.face_normals[np.arange(len(axis)), axis] < 0) != (axis == 1)
    uv[is_mirrored, :, 0] = 1 - uv[is_mirrored, :, 0]
    return uv


def wrapped_uv(mesh: trimesh.Trimesh, by_latitude: bool = False) -> np.ndarray:
    """[faces, 3, 2]: the image once round the z axis, as a label is on a can, or else as a map is on a globe."""
    x, y, z = np.moveaxis(mesh.triangles - mesh.bounds.mean(0), 2, 0)
    turn, middle = np.arctan2(y, x) / (2 * np.pi), np.arctan2(y.sum(1), x.sum(1))[:, None] / (2 * np.pi)
    # Each corner stays within half a turn of its face's middle, so that no face spans the whole image backwards.
    turn = np.where(np.hypot(x, y) > 1e-9, turn - np.round(turn - middle), middle)
    height = np.arctan2(z, np.hypot(x, y)) / np.pi if by_latitude else z / max(mesh.extents[2], 1e-12)
    return np.stack([turn, height], axis=2) + 0.5
