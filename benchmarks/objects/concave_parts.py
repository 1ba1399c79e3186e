"""Six concave machine parts, saved as a CAD tool would: STL in millimetres, with the origin in a corner."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import shapely
import trimesh
from shapely import box

from common.storage.files import make_folder

_HEIGHT_MM = 20


def write_concave_parts(folder: Path) -> None:
    outlines = {
        "angle_bracket": box(0, 0, 120, 30) | box(0, 0, 30, 90),
        "tee": box(0, 70, 120, 100) | box(45, 0, 75, 100),
        "channel": box(0, 0, 130, 80) - box(25, 30, 105, 80),
        "cross": box(0, 45, 120, 75) | box(45, 0, 75, 120),
        "offset_link": box(0, 0, 70, 25) | box(45, 0, 70, 90) | box(45, 65, 125, 90),
        "spanner": (shapely.Point(35, 35).buffer(35, quad_segs=6) | box(35, 22, 150, 48)) - box(0, 20, 35, 50),
    }
    write_parts(outlines, folder)


def write_parts(outlines: Mapping[str, shapely.Geometry], folder: Path) -> None:
    for name, outline in outlines.items():
        prisms = []
        for triangle in shapely.constrained_delaunay_triangles(outline).geoms:
            corners = np.array(triangle.exterior.coords[:3])
            prisms.append(trimesh.creation.extrude_triangulation(corners, [[0, 1, 2]], _HEIGHT_MM))
        trimesh.util.concatenate(prisms).export(make_folder(folder) / f"{name}.stl")
