"""The set of parts, as outlines seen from above."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import shapely
from shapely import affinity

from common.errors import UserError, notice
from common.geometry.meshes import METRES_PER_UNIT, read_mesh, units_that_fit
from common.storage.files import files_with_suffix
from tactile_explorer.config import TaskConfig

MAX_PARTS = 100
_BUILT_IN_SEED = 11


@dataclass(frozen=True)
class Parts:
    """One class for each part. An outline is in metres, and turns about its origin."""

    names: tuple[str, ...]
    outlines: tuple[shapely.Geometry, ...]

    def __len__(self) -> int:
        return len(self.names)

    def to_state(self) -> dict[str, Any]:
        return {"names": list(self.names), "outlines": [shapely.to_wkb(shape, hex=True) for shape in self.outlines]}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(tuple(state["names"]), tuple(shapely.from_wkb(state["outlines"])))

    def same_shapes(self, other: "Parts") -> bool:
        return len(self) == len(other) and bool(shapely.equals_exact(self.outlines, other.outlines, 1e-6).all())


def radius_m(outline: shapely.Geometry) -> float:
    """The distance from the origin to the outline's farthest point."""
    return float(np.linalg.norm(shapely.get_coordinates(outline), axis=1).max())


def load_parts(task: TaskConfig) -> Parts:
    """The parts that the task names."""
    if task.objects is None:
        return built_in_parts()
    files = files_with_suffix(Path(task.objects), (".obj", ".stl", ".ply"))
    if not 2 <= len(files) <= MAX_PARTS:
        raise UserError(f"{task.objects} holds {len(files)} OBJ, STL or PLY files; give a folder of 2 to {MAX_PARTS}")
    stems = [file.stem for file in files]
    names = tuple(file.stem if stems.count(file.stem) == 1 else file.name for file in files)
    return Parts(names, tuple(_read_outline(file, task) for file in files))


def built_in_parts() -> Parts:
    """Ten star-shaped polygons of 5 to 8 sides, with corners 2 to 10 cm from the origin."""
    rng = np.random.default_rng(_BUILT_IN_SEED)
    outlines = []
    for index in range(10):
        sides = 5 + index % 4
        angles = (np.arange(sides) + rng.uniform(-0.4, 0.4, sides)) * 2 * np.pi / sides
        radii = rng.uniform(0.02, 0.1, sides)
        outlines.append(shapely.Polygon(np.column_stack([np.cos(angles), np.sin(angles)]) * radii[:, None]))
    return Parts(tuple(f"polygon_{index}" for index in range(10)), tuple(outlines))


def _read_outline(file: Path, task: TaskConfig) -> shapely.Geometry:
    corners = read_mesh(file).triangles[:, :, :2]
    size = float(np.ptp(corners.reshape(-1, 2), axis=0).max())
    size_m = size * METRES_PER_UNIT[task.units]
    if not task.cell_m / 2 <= size_m <= task.workspace_m:
        guesses = " or ".join(units_that_fit(size, 2 * task.cell_m, task.workspace_m))
        raise UserError(
            f"{file} is {size_m:.3g} m across, in a workspace of {task.workspace_m:g} m with {task.cell_m:g} m cells; "
            + (f"pass --units {guesses}, or " if guesses else "")
            + "change --workspace-m or --cell-m"
        )
    triangles = shapely.polygons(corners * METRES_PER_UNIT[task.units])
    triangles = triangles[shapely.area(triangles) > 1e-14]
    if not len(triangles):
        raise UserError(f"{file} covers no area when seen from above; export it with z up")
    # Closing by a hair removes the slivers that rounding leaves between triangles.
    hair_m = task.cell_m / 1000
    outline = shapely.union_all(triangles).buffer(hair_m, join_style="mitre").buffer(-hair_m, join_style="mitre")
    return _recentred(outline.simplify(task.cell_m / 50).normalize(), file, task)


def _recentred(outline: shapely.Geometry, file: Path, task: TaskConfig) -> shapely.Geometry:
    """Move an origin that CAD left in a corner, or off the part, to the middle of the smallest circle round it."""
    middle = shapely.minimum_bounding_circle(outline).centroid
    offset_m = float(np.hypot(middle.x, middle.y))
    smallest_m = shapely.minimum_bounding_radius(outline)
    fits_only_if_moved = smallest_m <= task.largest_radius_m < radius_m(outline)
    if offset_m <= 0.65 * smallest_m and not fits_only_if_moved:
        return outline
    notice(f"{file.name} has its origin {1000 * offset_m:.0f} mm from its middle, so it was recentred.")
    return affinity.translate(outline, -middle.x, -middle.y)
