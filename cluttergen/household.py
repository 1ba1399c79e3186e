"""The ten built-in objects, at the sizes of real ones."""

import numpy as np
import trimesh
from trimesh.transformations import rotation_matrix, translation_matrix

from cluttergen.sources import Source, solid
from common.meshes import join


def household_objects() -> dict[str, Source]:
    """Each is one piece, and so collides as one hull, as a scanned object does."""
    shapes = {
        "soup_can": (_can(0.034, 0.102), (0.78, 0.16, 0.14)),
        "tuna_can": (_can(0.043, 0.033), (0.25, 0.45, 0.75)),
        "bottle": (_bottle(), (0.93, 0.76, 0.15)),
        "tea_box": (_box(0.088, 0.073, 0.03), (0.85, 0.42, 0.55)),
        "meat_tin": (_box(0.1, 0.056, 0.083), (0.2, 0.3, 0.5)),
        "pitcher": (_with_handle(_vessel(0.048, 0.066, 0.24), 0.06, 0.15, 0.045), (0.3, 0.62, 0.82)),
        "bowl": (_vessel(0.04, 0.08, 0.055), (0.9, 0.48, 0.2)),
        "mug": (_with_handle(_vessel(0.039, 0.044, 0.082), 0.044, 0.042, 0.024), (0.3, 0.62, 0.36)),
        "plate": (_vessel(0.085, 0.129, 0.025), (0.92, 0.92, 0.88)),
        "fork": (_fork(), (0.62, 0.64, 0.68)),
    }
    return {name: solid([mesh], colour) for name, (mesh, colour) in shapes.items()}


def _lathe(*profile: tuple[float, float]) -> trimesh.Trimesh:
    """A solid of revolution from (radius, height) pairs that begin and end on the axis."""
    return trimesh.creation.revolve(np.array(profile), sections=24)


def _can(radius: float, height: float) -> trimesh.Trimesh:
    rim, lid = radius - 0.003, height - 0.003
    return _lathe((0, 0), (radius, 0), (radius, height), (rim, height), (rim, lid), (0, lid))


def _bottle() -> trimesh.Trimesh:
    bottle = _lathe((0, 0), (0.042, 0), (0.047, 0.02), (0.044, 0.125), (0.017, 0.16), (0.015, 0.19), (0, 0.19))
    return bottle.apply_scale((1, 0.68, 1))


def _vessel(foot: float, mouth: float, height: float) -> trimesh.Trimesh:
    wall, belly = 0.003, (foot + 2 * mouth) / 3
    outside = [(0.0, 0.0), (foot, 0.0), (belly, height / 2), (mouth, height)]
    return _lathe(*outside, (mouth - wall, height), (belly - wall, height / 2 + wall), (foot - wall, wall), (0, wall))


def _with_handle(vessel: trimesh.Trimesh, reach: float, height: float, radius: float) -> trimesh.Trimesh:
    ring = trimesh.creation.torus(radius, 0.005, 16, 6)
    ring.apply_transform(translation_matrix((reach, 0, height)) @ rotation_matrix(np.pi / 2, (1, 0, 0)))
    ring.update_faces(ring.triangles_center[:, 0] > reach - 0.006)
    ring.remove_unreferenced_vertices()
    return join([vessel, ring])


def _box(x: float, y: float, z: float, at: tuple[float, float] = (0, 0)) -> trimesh.Trimesh:
    return trimesh.creation.box((x, y, z), translation_matrix((*at, z / 2)))


def _fork() -> trimesh.Trimesh:
    tines = [_box(0.045, 0.004, 0.004, (0.0765, y)) for y in (-0.0105, -0.0035, 0.0035, 0.0105)]
    return join([_box(0.135, 0.015, 0.011, (-0.0315, 0)), _box(0.02, 0.025, 0.005, (0.045, 0)), *tines])
