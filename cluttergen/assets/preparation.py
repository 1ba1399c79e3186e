"""From a folder of files to a pool of items."""

import dataclasses
import functools
import math
from collections.abc import Callable
from pathlib import Path

import numpy as np

from cluttergen.assets.household import household_objects
from cluttergen.assets.object_asset import ObjectAsset
from cluttergen.assets.resting import UnloadableError, find_rest
from cluttergen.assets.simplification import foot_points, simplified_hull, surface_points
from cluttergen.assets.sources import ObjectFile, Source, convex_hull, find_objects
from cluttergen.config import PROJECT, TaskConfig
from common.checkpoint import Checkpoint, load_checkpoint
from common.errors import UserError, notice
from common.geometry.meshes import decimate, join, obj_bytes
from common.logs.console import Progress
from common.storage.files import cache_folder, content_hash

_VERSION = b"5"
"""Part of the cache's keys. Raise it when preparation changes."""
_NOTABLE_TILT = math.radians(20)
_VISUAL_TRIANGLES = 1500


def load_pool(task: TaskConfig) -> list[ObjectAsset]:
    """The objects that the task names. Each is prepared once, and then cached by its content."""
    if task.objects is None:
        return prepare_all(household_objects())
    files, pool, progress = find_objects(Path(task.objects), task), [], Progress("preparing objects")
    for index, file in enumerate(files):
        item = _load(file)
        tilt = math.acos(np.clip(item.resting_from_source[2, 2], -1, 1))
        if not item.is_steady:
            notice(
                f"Leaving out {file.path}: it does not stay put on a table in PyBullet; check its masses and shapes."
            )
        else:
            pool.append(item)
            if tilt > _NOTABLE_TILT:
                hint = "" if file.is_urdf else "; if it should stand, check --up-axis"
                notice(f"{item.name} tips by {math.degrees(tilt):.0f}° when it is set down{hint}.")
        progress.show((index + 1) / len(files))
    progress.close()
    if not pool:
        raise UserError(f"no object in {task.objects} stays put on a table; check their masses and collision shapes")
    return pool


def prepare_all(sources: dict[str, Source]) -> list[ObjectAsset]:
    """Objects of our own making."""
    return [
        _cached(name, content_hash(obj_bytes(source.pieces)), functools.partial(prepare, name, source))
        for name, source in sources.items()
    ]


def prepare(name: str, source: Source, urdf: Path | None = None, scale: float = 1.0) -> ObjectAsset:
    """`urdf` is the user's own file, if scenes will refer to it."""
    hulls = [np.array(convex_hull(piece.vertices - source.centre_of_mass_m).vertices) for piece in source.pieces]
    try:
        tilt, is_steady = find_rest(source, hulls, urdf, scale)
    except UnloadableError:
        return prepare(name, source)
    hulls = [hull @ tilt.T for hull in hulls]
    surface, visual = join(source.pieces), decimate(source.visual, _VISUAL_TRIANGLES)
    return ObjectAsset(
        name=name,
        mass_kg=float(source.mass_kg),
        centre_of_mass_m=np.array(source.centre_of_mass_m),
        source_hulls=hulls,
        prepared_hull=simplified_hull(np.vstack(hulls)),
        feet=foot_points((surface.vertices - source.centre_of_mass_m) @ tilt.T, surface.edges),
        points=surface_points(convex_hull(np.vstack(hulls))),
        visual_vertices=np.array((visual.vertices - source.centre_of_mass_m) @ tilt.T, np.float32),
        visual_faces=np.array(visual.faces, np.int32),
        stated_colour=list(source.colour) if source.colour else None,
        source_urdf=None if urdf is None else str(urdf),
        scale=scale,
        joints=source.joints,
        resting_from_source=tilt,
        is_steady=is_steady,
    )


def _load(file: ObjectFile) -> ObjectAsset:
    urdf = file.path.resolve() if file.loads_in_pybullet() else None
    fingerprint = f"{file.fingerprint()} {urdf is None}"
    item = _cached(file.name, fingerprint, lambda: prepare(file.name, file.read(), urdf, file.scale))
    # The cached item may have come from a copy of the file.
    return item if item.source_urdf is None else dataclasses.replace(item, source_urdf=str(urdf))


def _cached(name: str, fingerprint: str, make: Callable[[], ObjectAsset]) -> ObjectAsset:
    path = cache_folder("items") / f"{content_hash(_VERSION, fingerprint.encode())}.pt"
    try:
        return dataclasses.replace(ObjectAsset.from_state(load_checkpoint(path, PROJECT).policy), name=name)
    except UserError:  # Not cached yet, or damaged.
        item = make()
    Checkpoint(PROJECT, {}, item.to_state(), {}).save(path)
    return item
