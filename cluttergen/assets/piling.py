"""Preparing objects that will lie on and in each other: concave ones become convex pieces, with their stable faces."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from cluttergen.assets.object_asset import MARGIN_M, ObjectAsset
from cluttergen.assets.preparation import cached_item
from cluttergen.assets.resting import stable_up_axes
from cluttergen.assets.simplification import inset_hull, thinned_hull
from common.geometry.convex_decomposition import FreeSpace, decompose
from common.logs.console import Progress

_VERSION = "piling 4"
"""Part of the cache's keys. Raise it when this preparation changes."""
_MAX_PIECES = 13
_HOLLOW_SHARE = 0.2
"""An object keeps its file's collision shapes unless so much of them is free space, as in a bowl or a bracket."""
_SAME_SIZE_M = 0.003


def for_piling(pool: list[ObjectAsset]) -> list[ObjectAsset]:
    """The items with their stable faces, and in convex pieces where they are hollow and have no joint."""
    return reshaped(pool, _prepare)


def reshaped(pool: list[ObjectAsset], prepare: Callable[[ObjectAsset], ObjectAsset]) -> list[ObjectAsset]:
    """Give the items that cannot pile yet the shapes and the faces that `prepare` finds, which are cached."""
    ready, progress = list[ObjectAsset](), Progress("finding collision shapes")
    for item in pool:
        if not item.can_pile:
            progress.show(len(ready) / len(pool), item.name)
            item = item.for_physics("prepared")
            key = f"{_VERSION} {prepare.__module__} {item.fingerprint()} {item.source_urdf and item.unpadded}"
            cached = cached_item(item.name, key, functools.partial(prepare, item))
            # The cached item may have come from another file of the same shape.
            shapes = {name: getattr(cached, name) for name in ("source_hulls", "frictions", "up_axes")}
            item = dataclasses.replace(item, source_urdf=cached.source_urdf and item.source_urdf, **shapes)
        ready.append(item)
    progress.close()
    return ready


def decomposed(item: ObjectAsset, least_share: float) -> ObjectAsset:
    """With convex pieces of its visual mesh, if over `least_share` of its own collision shapes is free space."""
    mesh = item.visual
    # A collision shape of another size than the visual mesh is the user's deliberate choice.
    if mesh.area == 0 or np.abs(mesh.bounds - item.bounds).max() > _SAME_SIZE_M:
        return item
    free = FreeSpace(np.array(mesh.triangles))
    if free.covered_share(item.source_hulls) <= least_share:
        return item
    hulls = decompose(mesh, _MAX_PIECES, free)
    frictions = [item.friction] * len(hulls) if item.friction else []
    return dataclasses.replace(item, source_hulls=hulls, frictions=frictions, source_urdf=None)


def _prepare(item: ObjectAsset) -> ObjectAsset:
    has_joints = item.source_urdf is not None and bool(item.joints)
    item = item if has_joints else decomposed(item, _HOLLOW_SHARE)
    if item.source_urdf is None:
        # A scan's hull has thousands of vertices, and takes twenty times as long to simulate.
        hulls = [thinned_hull(hull) for hull in item.source_hulls]
    else:
        # PyBullet pads all of our hulls, and must end up with the shapes that it makes of the user's file.
        hulls = [inset_hull(h, MARGIN_M) if row in item.unpadded else h for row, h in enumerate(item.source_hulls)]
    item = dataclasses.replace(item, source_hulls=hulls)
    return dataclasses.replace(item, up_axes=stable_up_axes(item))
