"""From a folder of files to a pool of items."""

import dataclasses
import functools
import math
from collections.abc import Callable
from pathlib import Path

import numpy as np

from cluttergen.assets.household import household_objects
from cluttergen.assets.object_asset import ObjectAsset
from cluttergen.assets.object_files import ObjectFile, Report, find_objects, load_usable
from cluttergen.assets.resting import find_rest
from cluttergen.assets.simplification import foot_points, hull_vertices, simplified_hull, surface_points
from cluttergen.assets.sources import Source
from cluttergen.assets.urdf_check import has_plain_paths, loads_alike
from cluttergen.config import PROJECT, TaskConfig
from common.checkpoint import Checkpoint, load_checkpoint
from common.errors import UserError, notice
from common.geometry.convex_decomposition import convex_hull
from common.geometry.meshes import decimate, join, obj_bytes
from common.storage.files import cache_folder, content_hash

_VERSION = b"9"
"""Part of the cache's keys. Raise it when preparation changes."""
_NOTABLE_TILT = math.radians(20)
_VISUAL_TRIANGLES = 1500


def load_pool(task: TaskConfig) -> list[ObjectAsset]:
    """The objects that the task names. Each is prepared once, and then cached by its content."""
    if task.objects is None:
        return prepare_all(household_objects())
    return load_usable(find_objects(Path(task.objects), task), _load, "objects")


def prepare_all(sources: dict[str, Source]) -> list[ObjectAsset]:
    """Objects of our own making."""
    return [
        cached_item(name, content_hash(obj_bytes(source.pieces)), functools.partial(prepare, name, source))
        for name, source in sources.items()
    ]


def prepare(
    name: str, source: Source, urdf: Path | None = None, scale: float = 1.0, report: Report = lambda share, step: None
) -> ObjectAsset:
    """`urdf` is the user's own file, if scenes will refer to it."""
    hulls = []
    for index, piece in enumerate(source.pieces):
        report(0.3 + 0.3 * index / len(source.pieces), "finding its hulls")
        hulls.append(hull_vertices(piece.vertices - source.centre_of_mass_m))
    report(0.6, "setting it down")
    tilt, is_steady = find_rest(source, hulls, urdf, scale)
    hulls = [hull @ tilt.T for hull in hulls]
    report(0.7, "simplifying it")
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
        frictions=source.frictions if any(source.frictions) else [],
        stated_inertia=source.stated_inertia,
        unpadded=source.unpadded,
    )


def _load(file: ObjectFile, report: Report) -> ObjectAsset:
    path, scale, origin = file.path.resolve(), file.label().scale, file.origin()

    def make() -> ObjectAsset:
        source = file.read()
        if file.is_urdf and loads_alike(file.path, scale, source):
            return prepare(file.name, source, path, scale, report)
        return prepare(file.name, source, report=report)

    item = cached_item(file.name, f"{origin['fingerprint']} {file.is_urdf and has_plain_paths(file.path)}", make)
    if not item.is_steady:
        raise UserError(f"{file.path} does not stay put on a table in PyBullet; check its masses and shapes")
    if (tilt := math.acos(np.clip(item.resting_from_source[2, 2], -1, 1))) > _NOTABLE_TILT:
        hint = "" if file.is_urdf else "; if it should stand, check --up-axis"
        notice(f"{item.name} tips by {math.degrees(tilt):.0f}° when it is set down{hint}.")
    # The cached item may have come from a copy of the file.
    return dataclasses.replace(item, source_urdf=item.source_urdf and str(path), origin=origin)


def cached_item(name: str, fingerprint: str, make: Callable[[], ObjectAsset]) -> ObjectAsset:
    path = cache_folder("items") / f"{content_hash(_VERSION, fingerprint.encode())}.pt"
    try:
        return dataclasses.replace(ObjectAsset.from_state(load_checkpoint(path, PROJECT).policy), name=name)
    except UserError:  # Not cached yet, or damaged.
        item = make()
    Checkpoint(PROJECT, {}, item.to_state(), {}).save(path)
    return item
