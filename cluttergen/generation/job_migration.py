"""Bringing a job.json of format 1 up to format 2."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from cluttergen.assets.object_asset import ObjectAsset
from cluttergen.assets.pool import AssetPool
from cluttergen.assets.sources import from_urdf
from cluttergen.formats.asset_files import asset_folder
from common.geometry.meshes import obj_bytes, read_mesh
from common.geometry.urdf import Urdf
from common.storage.files import content_hash

_SAME_WITHIN_M = 0.0002
_DIRECTIONS = np.random.default_rng(0).normal(size=(3, 64))
_DIRECTIONS /= np.linalg.norm(_DIRECTIONS, axis=0)


def job_to_format_2(
    record: dict[str, Any], out: Path, wanted: dict[str, Any], assets: AssetPool | None
) -> dict[str, Any]:
    """Format 1 has no hash of the objects' files, but at most one of each object's prepared shapes.

    So an item of `assets` gets the hash that is in its entry of `wanted`, if the folder shows that it has not changed.
    """
    groups: dict[str, Any] = {"pool": {}, "distractors": {}, "supports": {}}
    for key, shapes in (record.get("objects") or {}).items():
        name = re.sub(r"^the support \((in|on)\) ", "", key)
        groups["pool" if name == key else "supports"][name] = {"source": None, "files": None, "shapes": shapes}
    if assets is None:
        return record | groups
    is_same_pool = record["pool"] == content_hash(*(i.name.encode() + i.prepared_hull.tobytes() for i in assets.pool))
    folders = {path for path in out.glob("objects/[0-9]*_*") if not path.suffix}
    for index, item in enumerate(assets.items):
        folders.discard(folder := out / asset_folder(index, item))
        shapes = groups[item.group].get(item.name, {}).get("shapes")
        is_same = shapes == item.fingerprint() if shapes else is_same_pool and item.group == "pool"
        if is_same or _matches_folder(item, folder, has_other_hash=bool(shapes)):
            entry = wanted[item.group][item.name]
            groups[item.group][item.name] = entry | {"source": None, "shapes": shapes or entry["shapes"]}
    groups["pool"] |= {folder.name: {"source": None, "files": None, "shapes": None} for folder in sorted(folders)}
    return record | groups


def _matches_folder(item: ObjectAsset, folder: Path, has_other_hash: bool) -> bool:
    """Whether the folder has the item's mesh and mass. Its hash may differ only if we now prepare it differently."""
    visual, stand_in = folder / "visual.obj", folder / "model.urdf"
    if not visual.is_file():
        return False
    is_reshaped = item.can_pile or (item.group == "supports" and item.source_urdf is None)
    if has_other_hash and not is_reshaped and visual.read_bytes() == obj_bytes([item.visual]):
        return False
    if stand_in.is_file() and not np.isclose(from_urdf(Urdf(stand_in), 1.0).mass_kg, item.mass_kg):
        return False
    stored, present = (
        (vertices @ _DIRECTIONS).max(0) for vertices in (read_mesh(visual).vertices, item.visual_vertices)
    )
    return bool(np.abs(stored - present).max() <= _SAME_WITHIN_M)
