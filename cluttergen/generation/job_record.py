"""job.json, by which a folder knows its job and its whole pool, so that it never mixes the scenes of two."""

import contextlib
import dataclasses
import functools
import json
from pathlib import Path
from typing import Any

import numpy as np

from cluttergen.assets.object_asset import ObjectAsset
from cluttergen.assets.object_files import JOB_RECORDS
from cluttergen.assets.pool import AssetPool
from cluttergen.assets.simplification import hull_vertices
from cluttergen.assets.sources import from_urdf
from cluttergen.config import JobConfig, TaskConfig
from cluttergen.formats.asset_files import AssetFiles, locate_assets
from cluttergen.generation.job_migration import job_to_format_2
from cluttergen.generation.scene_folder import relink_sources, set_aside
from common.errors import UserError
from common.geometry.urdf import Urdf
from common.registry import bare_name
from common.storage.files import atomic_write, content_hash
from common.storage.migrations import migrate

FORMAT = 2

_SETTINGS = ("seed", "task", "policy")
_GROUPS = ("pool", "distractors", "supports")
"""Each maps an item's name to its `source` in the scene files, a hash of its `files`, and one of its `shapes`."""


def pool_names(scenes: Path) -> list[str]:
    """The labelled objects that a folder's scenes were drawn from, used or not. Empty if it has no record."""
    path, record = _find_record(scenes)
    return list(_migrated(path, record, {}, None)["pool"]) if path and record else []


class JobRecord:
    """Making one refuses a folder of another job, and changes nothing in it."""

    def __init__(
        self, out: Path, job: JobConfig, task: TaskConfig, policy: str, assets: AssetPool, has_scenes: bool
    ) -> None:
        """`policy` is a baseline's name, or a hash of the network's weights."""
        path, self._stored = _find_record(out)
        if path is None or (not self._stored and (has_scenes or (out / "objects").exists())):
            raise UserError(f"{out} holds scenes or objects/ but not the job.json of their job; choose another --out")
        self._out, self._path, self.assets, self._relinked = (
            out,
            path,
            assets,
            dict[tuple[bool, str], tuple[Any, str]](),
        )
        self.asset_files = locate_assets(assets.items, out)
        self._wanted = _settings(job, task, policy) | _entries(assets, self.asset_files)
        self._changed_object = None
        if not self._stored:
            return
        found = _migrated(path, self._stored, self._wanted, assets)
        self._changed_object = self._find_changed_object(found)
        changes = [f"another {key}" for key in _SETTINGS if found[key] != self._wanted[key]]
        if has_scenes and (changes or self._changed_object):
            change = changes[0] if changes else f"another pool: {self._changed_object}"
            raise UserError(f"{out} holds the scenes of {change}; choose another --out")
        if not self._changed_object:
            self._carry_on_from(found)

    def claim(self) -> None:
        """Make the folder this job's."""
        for asset in self.asset_files.values() if self._changed_object else ():
            set_aside(self._out / asset.folder)
        if self._relinked:
            relink_sources(self._out, self._relinked)
        if self._wanted != self._stored:
            with atomic_write(self._path) as temporary:
                temporary.write_text(json.dumps(self._wanted, indent=1) + "\n", encoding="utf-8")

    def _find_changed_object(self, found: dict[str, Any]) -> str | None:
        for before, now in ((found[group], self._wanted[group]) for group in _GROUPS):
            for name in now | before:
                if name not in before or name not in now or before[name]["files"] != now[name]["files"]:
                    return f"{name} has been added, removed or changed"
        return None

    def _carry_on_from(self, found: dict[str, Any]) -> None:
        """Keep the collision shapes that the folder's scenes have, and find the sources that have moved."""
        replaced = {}
        for item, asset in self.asset_files.items():
            if found[item.group][item.name]["shapes"] != item.fingerprint():
                replaced[item] = _with_stored_shapes(item, self._out / asset.folder / "model.urdf")
        self.assets = self.assets.replaced(replaced)
        self.asset_files = locate_assets(self.assets.items, self._out)
        for item, asset in self.asset_files.items():
            entry = found[item.group][item.name]
            self._wanted[item.group][item.name] = entry | {"source": asset.source}
            if entry["source"] != asset.source:
                self._relinked[item.group == "supports", item.name] = entry["source"], asset.source


def _settings(job: JobConfig, task: TaskConfig, policy: str) -> dict[str, Any]:
    task = task.replace(objects=None, support=None, strict=False, rendering=False, realtime=False)
    # A setting at its default is left out, so that one added by a later version does not make this another job.
    defaults, values = TaskConfig().flat(), task.flat() | {"arrangement": bare_name(task.arrangement)}
    chosen = {name: value for name, value in values.items() if value != defaults[name]}
    chosen |= {name: value for name in ("require", "min_num_objects", "distractors") if (value := getattr(job, name))}
    return json.loads(json.dumps({"format": FORMAT, "seed": job.seed, "task": chosen, "policy": policy}))


def _entries(assets: AssetPool, asset_files: dict[ObjectAsset, AssetFiles]) -> dict[str, Any]:
    groups: dict[str, Any] = {group: {} for group in _GROUPS}
    containers = {support.shape for support in assets.supports if support.inside}
    for item, asset in asset_files.items():
        # A built-in object has no files, so its mass and size stand for them.
        size_m = np.ptp(item.visual_vertices, axis=0).astype(float).round(4)
        files = [item.origin.get(key, "") for key in ("fingerprint", "textures")]
        text = "".join(files) or f"{item.mass_kg:.4g} {size_m.tolist()}"
        text += " in" * (item in containers)
        entry = {"source": asset.source, "files": content_hash(text.encode()), "shapes": item.fingerprint()}
        groups[item.group][item.name] = entry
    return groups


def _with_stored_shapes(item: ObjectAsset, stand_in: Path) -> ObjectAsset:
    """The item as it collides in the folder's scenes, which another version or machine decomposed differently."""
    is_users = not stand_in.is_file()
    if is_users and (item.source_urdf or not item.origin.get("path", "").lower().endswith(".urdf")):
        return item
    urdf = Path(item.origin["path"]) if is_users else stand_in
    source = from_urdf(Urdf(urdf), item.scale, item.joints) if is_users else from_urdf(Urdf(urdf), 1.0)
    return dataclasses.replace(
        item,
        source_hulls=[item.source_pose.apply(hull_vertices(piece.vertices)) for piece in source.pieces],
        frictions=source.frictions if any(source.frictions) else [],
        source_urdf=str(urdf) if is_users else None,
    )


def _find_record(out: Path) -> tuple[Path | None, dict[str, Any]]:
    """The record and its path, or else an empty one and the first name that the user's own files leave free."""
    paths = [out / name for name in JOB_RECORDS]
    for path in paths:
        with contextlib.suppress(OSError, ValueError):
            content = json.loads(path.read_bytes())
            if isinstance(content, dict) and content.keys() >= {*_SETTINGS, "pool", "supports"}:
                return path, content
    return next((path for path in paths if not path.exists()), None), {}


def _migrated(path: Path, record: dict[str, Any], wanted: dict[str, Any], assets: AssetPool | None) -> dict[str, Any]:
    migration = functools.partial(job_to_format_2, out=path.parent, wanted=wanted, assets=assets)
    record = migrate(path, {"format": 1} | record, [migration])
    try:
        keys = "source", "files", "shapes"
        return record | {g: {name: {k: entry[k] for k in keys} for name, entry in record[g].items()} for g in _GROUPS}
    except (KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{path} has been edited, and no longer lists its pool; undo that") from error
