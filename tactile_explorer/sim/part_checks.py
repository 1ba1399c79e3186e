"""What can be said about a set of parts before any training."""

import itertools

import numpy as np
import shapely

from common.errors import UserError, notice
from tactile_explorer.assets.parts import Parts, radius_m
from tactile_explorer.config import TaskConfig
from tactile_explorer.sim.contact import GeometricContacts, Scenes
from tactile_explorer.task.grid import approach_cells

_ANGLES = np.linspace(0, 2 * np.pi, 360, endpoint=False)


def check_parts(parts: Parts, task: TaskConfig) -> None:
    """Refuse parts that do not fit or that the approach can miss, and warn of those that feel alike."""
    room_m = task.largest_radius_m
    radii_m = {name: radius_m(outline) for name, outline in zip(parts.names, parts.outlines, strict=True)}
    if large := [name for name, radius in radii_m.items() if radius > room_m]:
        needed_m = task.workspace_m + 2 * (max(radii_m.values()) - room_m)
        raise UserError(
            f"the finger cannot get round {', '.join(large)} within the workspace; "
            f"pass --workspace-m {np.ceil(100 * needed_m) / 100:g}, or check --units"
        )
    if task.start_on_border and (missed := _missed_by_the_approach(parts, task)):
        raise UserError(
            f"at some yaws the finger's diagonal approach passes {', '.join(missed)} without touching; "
            "put some of the part nearer to its file's origin, or lower --translate-range"
        )
    for first, second in lookalikes(parts, task):
        notice(f"Warning: touch cannot tell {first} from {second}; they differ by less than half a cell.")


def lookalikes(parts: Parts, task: TaskConfig) -> list[tuple[str, str]]:
    """The pairs whose touchable outlines, at the best yaw and shift, are everywhere within half a cell."""
    tolerance_m = task.cell_m / 2
    # The finger feels the outside of the part grown by its reach. Holes and narrow notches are hidden from it.
    grown = [shapely.get_parts(outline.buffer(task.reach_m)) for outline in parts.outlines]
    felt = [shapely.union_all(shapely.polygons(shapely.get_exterior_ring(pieces))) for pieces in grown]
    middles = [shapely.get_coordinates(shape.centroid)[0] for shape in felt]
    borders = [
        shapely.get_coordinates(shapely.line_interpolate_point(shape.boundary, np.linspace(0, 1, 200), normalized=True))
        for shape in felt
    ]
    points = [(border - middle) @ (1, 1j) for border, middle in zip(borders, middles, strict=True)]
    bands = [shape.boundary.buffer(tolerance_m) for shape in felt]
    turns = np.exp(1j * _ANGLES)[:, None]

    def lies_on(a: int, b: int, rotations: np.ndarray) -> np.ndarray:
        turned = points[a] * rotations + middles[b] @ (1, 1j)
        return shapely.contains_xy(bands[b], turned.real, turned.imag).all(1)

    pairs = []
    for a, b in itertools.combinations(range(len(parts)), 2):
        similar = (
            abs(felt[a].area - felt[b].area) < tolerance_m * felt[a].length
            and abs(np.abs(points[a]).max() - np.abs(points[b]).max()) < 2 * tolerance_m
            # Equal shapes that turn about different points do feel different.
            and abs(np.linalg.norm(middles[a]) - np.linalg.norm(middles[b])) < tolerance_m + task.shift_m
        )
        if similar and (lies_on(a, b, turns) & lies_on(b, a, turns.conj())).any():
            pairs.append((parts.names[a], parts.names[b]))
    return pairs


def _missed_by_the_approach(parts: Parts, task: TaskConfig) -> list[str]:
    contacts, path = GeometricContacts(parts, task), approach_cells(task.cells)[None]
    yaws = _ANGLES if task.num_orientations < 0 else np.linspace(0, 2 * np.pi, task.num_orientations, endpoint=False)
    # The shifts that take a part farthest from the diagonal, to either side, and none.
    shifts_m = np.repeat(np.outer([-1, 0, 1], [task.shift_m, -task.shift_m]), len(yaws), axis=0)
    missed = []
    for index, name in enumerate(parts.names):
        scenes = Scenes(np.full(len(shifts_m), index), np.tile(yaws, 3), task.workspace_m / 2 + shifts_m)
        if not contacts.touches(scenes, path).any(1).all():
            missed.append(name)
    return missed
