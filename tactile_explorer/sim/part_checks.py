"""Placing a set of parts where the finger finds them, and checking them before any training."""

import itertools

import numpy as np
import shapely
from shapely import affinity

from common.errors import UserError, notice
from tactile_explorer.assets.felt_outline import FeltOutline
from tactile_explorer.assets.parts import Parts, load_parts, radius_m
from tactile_explorer.config import TaskConfig
from tactile_explorer.sim.approach import plan_approach
from tactile_explorer.sim.contact import GeometricContacts, Scenes

_ANGLES = np.linspace(0, 2 * np.pi, 360, endpoint=False)


def placed_parts(task: TaskConfig) -> Parts:
    """The task's parts. One that the approach can miss gets its origin moved to where the part is thickest."""
    parts = load_parts(task)
    if task.objects is None or not task.start_on_border or task.searches:
        return parts
    for index, (name, outline) in enumerate(zip(parts.names, parts.outlines, strict=True)):
        if radius_m(outline) > task.largest_radius_m or not _can_be_missed(outline, task):
            continue
        for x, y in _deep_points(outline, task.largest_radius_m):
            if not _can_be_missed(affinity.translate(outline, -x, -y), task):
                notice(f"The approach could miss {name}, so its origin was moved by ({1e3 * x:.0f}, {1e3 * y:.0f}) mm.")
                parts = parts.with_origin_moved(index, x, y)
                break
    return parts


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
    named = zip(parts.names, parts.outlines, strict=True)
    on_the_diagonal = task.start_on_border and not task.searches
    if on_the_diagonal and (missed := [name for name, outline in named if _can_be_missed(outline, task)]):
        raise UserError(
            f"at some yaws the finger's diagonal approach passes {', '.join(missed)} without touching; "
            "train with --search, lower --translate-range, or raise --reach-m or --workspace-m"
        )
    for first, second in lookalikes(parts, task):
        notice(f"Warning: touch cannot tell {first} from {second}; they differ by less than half a cell.")


def lookalikes(parts: Parts, task: TaskConfig) -> list[tuple[str, str]]:
    """The pairs whose touchable outlines, at the best yaw and shift, are everywhere within half a cell."""
    tolerance_m, count = task.cell_m / 2, len(parts)
    felt = [FeltOutline(outline, task.reach_m) for outline in parts.faces(task.flip).outlines]
    return [
        (parts.names[a], parts.names[b])
        for a, b in itertools.combinations(range(count), 2)
        # Equal shapes that turn about different points do feel different, unless they may lie anywhere.
        if (task.searches or abs(abs(felt[a].middle) - abs(felt[b].middle)) < tolerance_m + task.shift_m)
        and any(felt[a].resembles(face, tolerance_m) for face in felt[b::count])
    ]


def _can_be_missed(outline: shapely.Geometry, task: TaskConfig) -> bool:
    """Whether the approach passes the part without a contact, at some yaw and shift."""
    # The approach always comes within this distance of the origin.
    passing_m = np.sqrt(2) * task.shift_m + task.cell_m
    if outline.buffer(task.reach_m).contains(shapely.Point(0, 0).buffer(passing_m)):
        return False
    yaws = _ANGLES if task.num_orientations < 0 else np.linspace(0, 2 * np.pi, task.num_orientations, endpoint=False)
    # The shifts that take a part farthest from the diagonal, to either side, and none.
    shifts_m = np.repeat(np.outer([-1, 0, 1], [task.shift_m, -task.shift_m]), len(yaws), axis=0)
    scenes = Scenes(np.zeros(len(shifts_m), int), np.tile(yaws, 3), task.workspace_m / 2 + shifts_m)
    contacts = GeometricContacts(Parts(("",), (outline,)), task)
    return not contacts.touches(scenes, plan_approach(contacts.parts, task).cells[None]).any(1).all()


def _deep_points(outline: shapely.Geometry, room_m: float) -> list[np.ndarray]:
    """Origins to try: the deepest point in the hull of the part and of its largest piece, where the part still fits."""
    corners = shapely.get_coordinates(outline.convex_hull)
    middle = shapely.get_coordinates(shapely.minimum_bounding_circle(outline).centroid)
    axis = np.linspace(-1, 1, 101) * shapely.minimum_bounding_radius(outline)
    points = middle + np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 2)
    radii_m = np.linalg.norm(points[:, None] - corners, axis=2).max(1)
    points, radii_m = points[radii_m <= room_m], radii_m[radii_m <= room_m]
    deepest = []
    for hull in (outline.convex_hull, max(shapely.get_parts(outline), key=shapely.area).convex_hull):
        signs = np.where(shapely.contains_xy(hull, *points.T), 1, -1)
        depths_m = signs * shapely.distance(hull.boundary, shapely.points(points))
        # Along a bar all points are as deep, and the radius then picks the middle one.
        deepest += [points[np.argmax(depths_m - radii_m / 100)]] if len(points) else []
    return deepest
