"""An angle bracket and a tote, each one closed mesh in metres."""

from pathlib import Path

import shapely
import trimesh

from common.storage.files import make_folder


def write_bracket(folder: Path, long_m: float = 0.06, thickness_m: float = 0.004) -> Path:
    """Its other leg is two thirds as long, and it is half as wide."""
    outline = shapely.box(0, 0, long_m, thickness_m) | shapely.box(0, 0, thickness_m, 2 * long_m / 3)
    trimesh.creation.extrude_polygon(outline, long_m / 2).export(make_folder(folder) / "bracket.stl")
    return folder


def write_tote(path: Path, sides_m: tuple[float, float] = (0.3, 0.2), height_m: float = 0.15) -> Path:
    """With 3 mm walls that lean outwards a little."""
    outside, inside = [(0, 0), (0.1, 0), (0.105, height_m)], [(0.102, height_m), (0.097, 0.003), (0, 0.003)]
    tote = trimesh.creation.revolve([(2**0.5 * radius, z) for radius, z in outside + inside], sections=4)
    tote.apply_transform(trimesh.transformations.euler_matrix(0, 0, 0.7853981633974483))
    tote.apply_scale((sides_m[0] / 0.2, sides_m[1] / 0.2, 1)).export(path)
    return path
