"""From a folder of files to a pool of items."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np
import trimesh
from scipy.spatial import ConvexHull, QhullError

from cluttergen.config import PROJECT, TaskConfig
from cluttergen.household import household_objects
from cluttergen.items import Item
from cluttergen.sources import Source, convex_hull, find_objects
from common.checkpoint import Checkpoint, load_checkpoint
from common.errors import UserError
from common.files import cache_folder, content_hash
from common.logs.console import Progress
from common.meshes import decimate, join, obj_bytes

_VERSION = b"2"
"""Part of the cache's keys. Raise it when preparation changes."""
_FLATTENED_M = 0.0015
_HULL_VERTICES, _BASE_VERTICES = 48, 12
_POINTS, _OUTLINE_POINTS = 2048, 16
_VISUAL_TRIANGLES = 1500


def load_pool(task: TaskConfig) -> list[Item]:
    """The objects that the task names. Each is prepared once, and then cached by its content."""
    if task.objects is None:
        sources = household_objects()
        return [
            _cached(name, content_hash(obj_bytes(sources[name].pieces)), functools.partial(sources.__getitem__, name))
            for name in sources
        ]
    files, pool, progress = find_objects(Path(task.objects), task), [], Progress("preparing objects")
    for file in files:
        item, urdf = _cached(file.name, file.fingerprint(), file.read), file.path.resolve()
        pool.append(
            dataclasses.replace(item, source_urdf=str(urdf), scale=file.scale) if file.loads_in_pybullet() else item
        )
        progress.show(len(pool) / len(files))
    progress.close()
    return pool


def prepare(name: str, source: Source) -> Item:
    hulls = [convex_hull(piece.vertices - source.centre_of_mass_m) for piece in source.pieces]
    visual = decimate(source.visual, _VISUAL_TRIANGLES)
    return Item(
        name=name,
        mass_kg=float(source.mass_kg),
        centre_of_mass_m=np.array(source.centre_of_mass_m),
        source_hulls=[np.array(hull.vertices) for hull in hulls],
        prepared_hull=simplified_hull(join(hulls).vertices),
        points=_sample_points(join(hulls)),
        visual_vertices=np.array(visual.vertices - source.centre_of_mass_m, np.float32),
        visual_faces=np.array(visual.faces, np.int32),
        stated_colour=list(source.colour) if source.colour else None,
        joints=source.joints,
    )


def simplified_hull(vertices: np.ndarray) -> np.ndarray:
    """A few of the hull's vertices, with a flat base. A scan's uneven base would rock for longer than an attempt."""
    vertices = np.array(convex_hull(vertices).vertices)
    lowest, height = vertices[:, 2].min(), np.ptp(vertices[:, 2])
    on_base = vertices[:, 2] < lowest + min(_FLATTENED_M, height / 3)
    vertices[on_base, 2] = lowest
    kept = list(np.flatnonzero(on_base)[_outermost(vertices[on_base, :2], [], _BASE_VERTICES)])
    return vertices[_outermost(vertices, kept, _HULL_VERTICES)]


def _outermost(points: np.ndarray, kept: list[int], count: int) -> list[int]:
    """Add to `kept` the extremes on each axis, and then always the point that is farthest outside their hull."""
    kept = list(dict.fromkeys([*kept, *points.argmin(0), *points.argmax(0)]))
    while len(kept) < min(count, len(points)):
        try:
            planes = ConvexHull(points[kept]).equations
            distances = (points @ planes[:, :-1].T + planes[:, -1]).max(1)
        except QhullError:  # Those so far lie in a line or a plane.
            distances = np.linalg.norm(points[:, None] - points[kept], axis=2).min(1)
        if distances.max() < 1e-5:
            break
        kept.append(int(distances.argmax()))
    return kept


def _sample_points(mesh: trimesh.Trimesh) -> np.ndarray:
    import open3d  # It takes seconds to import, and a cached pool does not need it.

    vectors = open3d.utility
    vectors.random.seed(0)
    surface = open3d.geometry.TriangleMesh(
        vectors.Vector3dVector(np.array(mesh.vertices)), vectors.Vector3iVector(np.array(mesh.faces))
    )
    outline = mesh.vertices[_outermost(np.array(mesh.vertices[:, :2]), [], _OUTLINE_POINTS)]
    points = np.vstack([outline, np.asarray(surface.sample_points_uniformly(_POINTS - len(outline)).points)])
    # Farthest-point order as seen from above, beginning with the outline.
    order, gaps = [], np.full(_POINTS, np.inf)
    for rank in range(_POINTS):
        order.append(int(gaps[: len(outline) if rank < len(outline) else _POINTS].argmax()))
        gaps = np.minimum(gaps, np.linalg.norm((points - points[order[-1]]) * (1, 1, 0.1), axis=1))
    return points[order].astype(np.float32)


def _cached(name: str, fingerprint: str, read: Callable[[], Source]) -> Item:
    path = cache_folder("items") / f"{content_hash(_VERSION, fingerprint.encode())}.pt"
    try:
        return dataclasses.replace(Item.from_state(load_checkpoint(path, PROJECT).policy), name=name)
    except UserError:  # Not cached yet, or damaged.
        item = prepare(name, read())
    Checkpoint(PROJECT, {}, item.to_state(), {}).save(path)
    return item
