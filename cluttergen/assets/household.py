"""The ten built-in objects, at the sizes of real ones."""

import trimesh

from cluttergen.assets.shapes import box, can, lathe, vessel, with_handle
from cluttergen.assets.sources import Source, solid
from common.geometry.meshes import join


def household_objects() -> dict[str, Source]:
    """Each is one piece, and so collides as one hull, as a scanned object does."""
    shapes = {
        "soup_can": (can(0.034, 0.102), (0.78, 0.16, 0.14)),
        "tuna_can": (can(0.043, 0.033), (0.25, 0.45, 0.75)),
        "bottle": (_bottle(), (0.93, 0.76, 0.15)),
        "tea_box": (box(0.088, 0.073, 0.03), (0.85, 0.42, 0.55)),
        "meat_tin": (box(0.1, 0.056, 0.083), (0.2, 0.3, 0.5)),
        "pitcher": (with_handle(vessel(0.048, 0.066, 0.24), 0.06, 0.15, 0.045), (0.3, 0.62, 0.82)),
        "bowl": (vessel(0.04, 0.08, 0.055), (0.9, 0.48, 0.2)),
        "mug": (with_handle(vessel(0.039, 0.044, 0.082), 0.044, 0.042, 0.024), (0.3, 0.62, 0.36)),
        "plate": (vessel(0.085, 0.129, 0.025), (0.92, 0.92, 0.88)),
        "fork": (_fork(), (0.62, 0.64, 0.68)),
    }
    return {name: solid([mesh], colour) for name, (mesh, colour) in shapes.items()}


def _bottle() -> trimesh.Trimesh:
    bottle = lathe((0, 0), (0.042, 0), (0.047, 0.02), (0.044, 0.125), (0.017, 0.16), (0.015, 0.19), (0, 0.19))
    return bottle.apply_scale((1, 0.68, 1))


def _fork() -> trimesh.Trimesh:
    tines = [box(0.045, 0.004, 0.004, (0.0765, y, 0)) for y in (-0.0105, -0.0035, 0.0035, 0.0105)]
    return join([box(0.135, 0.015, 0.011, (-0.0315, 0, 0)), box(0.02, 0.025, 0.005, (0.045, 0, 0)), *tines])
