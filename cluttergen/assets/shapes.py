"""Meshes of everyday things, in metres, standing on z = 0."""

import numpy as np
import trimesh
from trimesh.transformations import rotation_matrix, translation_matrix

from common.geometry.meshes import join


def lathe(*profile: tuple[float, float]) -> trimesh.Trimesh:
    """A solid of revolution from (radius, height) pairs that begin and end on the axis."""
    return trimesh.creation.revolve(np.array(profile), sections=24)


def can(radius: float, height: float) -> trimesh.Trimesh:
    rim, lid = radius - 0.003, height - 0.003
    return lathe((0, 0), (radius, 0), (radius, height), (rim, height), (rim, lid), (0, lid))


def vessel(foot: float, mouth: float, height: float) -> trimesh.Trimesh:
    wall, belly = 0.003, (foot + 2 * mouth) / 3
    outside = [(0.0, 0.0), (foot, 0.0), (belly, height / 2), (mouth, height)]
    return lathe(*outside, (mouth - wall, height), (belly - wall, height / 2 + wall), (foot - wall, wall), (0, wall))


def with_handle(body: trimesh.Trimesh, reach: float, height: float, radius: float) -> trimesh.Trimesh:
    ring = trimesh.creation.torus(radius, 0.005, 16, 6)
    ring.apply_transform(translation_matrix((reach, 0, height)) @ rotation_matrix(np.pi / 2, (1, 0, 0)))
    ring.update_faces(ring.triangles_center[:, 0] > reach - 0.006)
    ring.remove_unreferenced_vertices()
    return join([body, ring])


def box(x: float, y: float, z: float, at: tuple[float, ...] = (0, 0, 0)) -> trimesh.Trimesh:
    """`at` is the middle of its bottom."""
    return trimesh.creation.box((x, y, z), translation_matrix((at[0], at[1], at[2] + z / 2)))
