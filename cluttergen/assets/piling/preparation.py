"""Make a prepared object fit for the `tight` and `pile` arrangements."""

import dataclasses

from cluttergen.assets.object_asset import ObjectAsset
from cluttergen.assets.piling.cavities import hollow_hulls
from cluttergen.assets.piling.stable_poses import find_up_axes
from cluttergen.assets.preparation import cached_item
from common.logs.console import Progress

_VERSION = "piling 2"
"""Part of the cache's keys. Raise it when this preparation changes."""


def for_piling(pool: list[ObjectAsset]) -> list[ObjectAsset]:
    """The items with their stable faces, and hollow where they have a cavity and no joint. Each is then cached."""
    ready, progress = list[ObjectAsset](), Progress("finding stable faces")
    for item in pool:
        if not item.can_pile:
            progress.show(len(ready) / len(pool), item.name)
        ready.append(item if item.can_pile else _load(item.for_physics("prepared")))
    progress.close()
    return ready


def _load(item: ObjectAsset) -> ObjectAsset:
    ready = cached_item(
        item.name, f"{_VERSION} {item.fingerprint()} {item.source_urdf is None}", lambda: _prepare(item)
    )
    # The cached item may have come from another file of the same shape.
    shapes = {name: getattr(ready, name) for name in ("source_hulls", "frictions", "up_axes")}
    return dataclasses.replace(item, source_urdf=ready.source_urdf and item.source_urdf, **shapes)


def _prepare(item: ObjectAsset) -> ObjectAsset:
    has_joints = item.source_urdf is not None and bool(item.joints)
    if not has_joints and (hulls := hollow_hulls(item.visual, item.source_hulls)):
        frictions = [item.friction] * len(hulls) if item.friction else []
        item = dataclasses.replace(item, source_hulls=hulls, frictions=frictions, source_urdf=None)
    return dataclasses.replace(item, up_axes=find_up_axes(item))
