"""The set of parts, as outlines seen from above."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import shapely
from shapely import affinity

from common.errors import UserError, notice
from common.geometry.discovery import find_models
from common.geometry.meshes import METRES_PER_UNIT, join, read_model, units_that_fit
from tactile_explorer.config import TaskConfig

MAX_PARTS = 100
_BUILT_IN_SEED = 11
_FROM_ABOVE = {"x": [(0, 0), (-1, 0), (0, -1)], "y": [(1, 0), (0, 0), (0, -1)], "z": [(1, 0), (0, 1), (0, 0)]}
"""For each up axis, where a file's x, y and z point on the table."""


@dataclass(frozen=True)
class Parts:
    """One class for each part. An outline is in metres, and turns about its origin."""

    names: tuple[str, ...]
    outlines: tuple[shapely.Geometry, ...]
    origins_m: tuple[tuple[float, float], ...] | None = None
    """Where each outline's origin is in its file. None if that is not known."""

    def __len__(self) -> int:
        return len(self.names)

    def to_state(self) -> dict[str, Any]:
        outlines = [shapely.to_wkb(shape, hex=True) for shape in self.outlines]
        return {"names": list(self.names), "outlines": outlines, "origins_m": self.origins_m}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(tuple(state["names"]), tuple(shapely.from_wkb(state["outlines"])), state["origins_m"])

    def faces(self, flip: bool) -> "Parts":
        """The parts, and with `flip` the same again turned over."""
        return Parts(2 * self.names, self.outlines + tuple(map(mirrored, self.outlines))) if flip else self

    def with_origin_moved(self, index: int, x_m: float, y_m: float) -> "Parts":
        outlines, origins_m = list(self.outlines), list(self.origins_m or [(0.0, 0.0)] * len(self))
        outlines[index] = affinity.translate(outlines[index], -x_m, -y_m)
        origins_m[index] = float(origins_m[index][0] + x_m), float(origins_m[index][1] + y_m)
        return Parts(self.names, tuple(outlines), tuple(origins_m))

    def same_shapes(self, other: "Parts") -> bool:
        return len(self) == len(other) and bool(shapely.equals_exact(self.outlines, other.outlines, 1e-6).all())


def radius_m(outline: shapely.Geometry) -> float:
    """The distance from the origin to the outline's farthest point."""
    return float(np.linalg.norm(shapely.get_coordinates(outline), axis=1).max())


def mirrored(outline: shapely.Geometry) -> shapely.Geometry:
    """The part turned over about its x axis."""
    return affinity.scale(outline, 1, -1, origin=(0, 0))


def placed(outline: shapely.Geometry, yaw_rad: float, x_m: float, y_m: float) -> shapely.Geometry:
    return affinity.translate(affinity.rotate(outline, yaw_rad, (0, 0), use_radians=True), x_m, y_m)


def centred(outline: shapely.Geometry) -> shapely.Geometry:
    middle = shapely.minimum_bounding_circle(outline).centroid
    return affinity.translate(outline, -middle.x, -middle.y)


def load_parts(task: TaskConfig) -> Parts:
    """The parts that the task names."""
    if task.objects is None:
        return built_in_parts()
    files = find_models(Path(task.objects), MAX_PARTS, one_per_class=True)
    if len(files) < 2:
        raise UserError(
            f"{task.objects} holds {len(files)} OBJ, STL, PLY, glTF, DAE, 3MF or STEP files; "
            f"give a folder of 2 to {MAX_PARTS}"
        )
    outlines = tuple(_read_outline(file, files.values(), task) for file in files.values())
    parts = Parts(tuple(files), outlines, ((0.0, 0.0),) * len(files))
    for index, (file, outline) in enumerate(zip(files.values(), outlines, strict=True)):
        if middle := _better_origin(outline, task):
            # After a search it does not matter to the user where a part's origin is.
            if not task.searches:
                offset_mm = 1000 * np.hypot(*middle)
                notice(f"{file.name} has its origin {offset_mm:.0f} mm from its middle, so it was recentred.")
            parts = parts.with_origin_moved(index, *middle)
    return parts


def built_in_parts() -> Parts:
    """Ten star-shaped polygons of 5 to 8 sides, with corners 2 to 10 cm from the origin."""
    rng = np.random.default_rng(_BUILT_IN_SEED)
    outlines = []
    for index in range(10):
        sides = 5 + index % 4
        angles = (np.arange(sides) + rng.uniform(-0.4, 0.4, sides)) * 2 * np.pi / sides
        radii = rng.uniform(0.02, 0.1, sides)
        outlines.append(shapely.Polygon(np.column_stack([np.cos(angles), np.sin(angles)]) * radii[:, None]))
    return Parts(tuple(f"polygon_{index}" for index in range(10)), tuple(outlines), ((0.0, 0.0),) * 10)


def _read_outline(file: Path, all_files: Iterable[Path], task: TaskConfig) -> shapely.Geometry:
    corners, size, stated_unit_m = _seen_from_above(file)
    unit_m = stated_unit_m or METRES_PER_UNIT[task.units]
    if not task.cell_m / 2 <= size * unit_m <= task.workspace_m:
        cure = "it states its own unit, so scale it, or " if stated_unit_m else _units_advice(size, all_files, task)
        raise UserError(
            f"{file} is {size * unit_m:.3g} m across, in a workspace of {task.workspace_m:g} m with {task.cell_m:g} m "
            f"cells; {cure}change --workspace-m or --cell-m"
        )
    triangles = shapely.polygons(corners * unit_m)
    triangles = triangles[shapely.area(triangles) > 1e-14]
    if not len(triangles):
        raise UserError(f"{file} covers no area when seen from above; export it lying as it will be touched")
    # Closing by a hair removes the slivers that rounding leaves between triangles.
    hair_m = task.cell_m / 1000
    outline = shapely.union_all(triangles).buffer(hair_m, join_style="mitre").buffer(-hair_m, join_style="mitre")
    return outline.simplify(task.cell_m / 50).normalize()


def _seen_from_above(file: Path) -> tuple[np.ndarray, float, float | None]:
    """A file's triangles [n, 3, 2] and their width, in its own unit, and that unit in metres if it states one."""
    model = read_model(file)
    corners = join(model.pieces).triangles @ _FROM_ABOVE[model.up_axis or "z"]
    return corners, float(np.ptp(corners.reshape(-1, 2), axis=0).max()), model.metres_per_unit


def _units_advice(size: float, all_files: Iterable[Path], task: TaskConfig) -> str:
    """Suggest --units only where it would suit every file that it applies to."""
    guesses = units_that_fit(size, 2 * task.cell_m, task.workspace_m)
    for file in all_files if guesses else ():
        _, other_size, stated_unit_m = _seen_from_above(file)
        suitable = units_that_fit(other_size, task.cell_m / 2, task.workspace_m)
        if not stated_unit_m and suitable and not (guesses := [unit for unit in guesses if unit in suitable]):
            return f"{file.name} seems to be in other units, so export both in the same, or "
    return f"pass --units {' or '.join(guesses)}, or " if guesses else ""


def _better_origin(outline: shapely.Geometry, task: TaskConfig) -> tuple[float, float] | None:
    """For an origin that CAD left in a corner, or off the part, the middle of the smallest circle round the part."""
    middle = shapely.minimum_bounding_circle(outline).centroid
    offset_m = float(np.hypot(middle.x, middle.y))
    smallest_m = shapely.minimum_bounding_radius(outline)
    fits_only_if_moved = smallest_m <= task.largest_radius_m < radius_m(outline)
    return (middle.x, middle.y) if offset_m > 0.65 * smallest_m or fits_only_if_moved else None
