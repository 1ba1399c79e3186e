"""Meshes of everyday things, in metres, standing on z = 0."""

import numpy as np
import trimesh
from trimesh.transformations import rotation_matrix, translation_matrix

from common.geometry.meshes import join

_KINDS = {"can": 3, "bottle": 2, "box": 4, "dish": 3, "mug": 2, "tool": 3, "laptop": 1, "lamp": 1}
"""With how often each is drawn."""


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


def random_shape(rng: np.random.Generator, kind: str | None = None) -> trimesh.Trimesh:
    """An everyday thing with random proportions, of one of the `_KINDS` or else of a random one."""

    def size(low: float, high: float) -> float:
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    match kind or rng.choice(list(_KINDS), p=np.array(list(_KINDS.values())) / sum(_KINDS.values())):
        case "can":
            radius = size(0.02, 0.07)
            mesh = can(radius, radius * size(0.6, 4))
        case "bottle":
            radius = size(0.025, 0.06)
            height, neck = radius * size(3, 5), radius * size(0.3, 0.6)
            mesh = lathe(
                (0, 0), (0.85 * radius, 0), (radius, 0.5 * height), (neck, 0.8 * height), (neck, height), (0, height)
            )
            mesh.apply_scale((1, size(0.6, 1), 1))
        case "box":
            length = size(0.04, 0.24)
            width = length * size(0.3, 1)
            mesh = box(length, width, width * size(0.2, 2.5))
        case "dish":
            mouth = size(0.05, 0.15)
            mesh = vessel(mouth * size(0.35, 0.8), mouth, size(0.02, 0.08))
        case "mug":
            radius = size(0.03, 0.07)
            height = radius * size(2, 3.8)
            mesh = with_handle(vessel(radius * size(0.7, 1), radius, height), radius, 0.55 * height, 0.6 * radius)
        case "tool":
            length, width = size(0.1, 0.3), size(0.012, 0.04)
            head = box(length / 4, width * size(1, 2.5), size(0.006, 0.03), (length * 3 / 8, 0, 0))
            mesh = join([box(length, width, size(0.008, 0.04)), head])
        case "laptop":
            width = size(0.15, 0.34)
            depth = width * size(0.6, 0.75)
            lid = box(0.006, width, depth).apply_transform(rotation_matrix(rng.uniform(-0.5, 0.3), (0, 1, 0)))
            mesh = join([box(depth, width, 0.015), lid.apply_translation((-depth / 2, 0, 0.015))])
        case _:
            foot, height = size(0.04, 0.08), size(0.15, 0.35)
            shade = vessel(foot * size(0.8, 1.5), foot / 2, height / 4).apply_translation(
                (foot * rng.random(), 0, height)
            )
            mesh = join([can(foot, 0.015), can(0.008, height), shade])
    # Not every file has its object along an axis.
    return mesh.apply_transform(rotation_matrix(rng.choice([0, np.pi / 2, rng.uniform(0, np.pi)]), (0, 0, 1)))
