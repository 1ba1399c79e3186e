"""job.json, by which a folder knows its job, so that it never mixes the scenes of two."""

import contextlib
import json
from pathlib import Path
from typing import Any

import numpy as np

from cluttergen.assets.object_asset import ObjectAsset
from cluttergen.assets.object_files import JOB_RECORDS
from cluttergen.config import JobConfig, TaskConfig
from cluttergen.formats.asset_files import AssetFiles
from cluttergen.generation.scene_folder import set_aside
from cluttergen.models.placer import Placer
from common.errors import UserError
from common.geometry.meshes import read_mesh
from common.storage.files import atomic_write, content_hash

_SETTINGS, _SHAPES = ("seed", "task", "policy"), ("pool", "supports")
_SAME_WITHIN_M = 0.0002
_DIRECTIONS = np.random.default_rng(0).normal(size=(3, 64))
_DIRECTIONS /= np.linalg.norm(_DIRECTIONS, axis=0)


class JobRecord:
    """Making one refuses a folder of another job, and changes nothing in it."""

    def __init__(
        self, out: Path, job: JobConfig, placer: Placer, asset_files: dict[ObjectAsset, AssetFiles], has_scenes: bool
    ) -> None:
        self._out, self._asset_files, self._wanted = out, asset_files, _identity(job, placer, list(asset_files))
        paths = [out / name for name in JOB_RECORDS]
        usable = [path for path in paths if _read(path)] + [path for path in paths if not path.exists()]
        self._found = _read(usable[0]) if usable else {}
        if not usable or (not self._found and (has_scenes or (out / "objects").exists())):
            raise UserError(f"{out} holds scenes or objects/ but not the job.json of their job; choose another --out")
        self._path, self._changed_object = usable[0], self._find_changed_object() if self._found else None
        changes = [f"another {key}" for key in _SETTINGS if self._found.get(key) != self._wanted[key]]
        if has_scenes and (changes or self._changed_object):
            change = changes[0] if changes else f"another pool: {self._changed_object}"
            raise UserError(f"{out} holds the scenes of {change}; choose another --out")

    def claim(self) -> None:
        """Make the folder this job's."""
        for asset in self._asset_files.values() if self._changed_object else ():
            set_aside(self._out / asset.folder)
        if (content := self._found | self._wanted) != self._found:
            with atomic_write(self._path) as temporary:
                temporary.write_text(json.dumps(content, indent=1, sort_keys=True) + "\n", encoding="utf-8")

    def _find_changed_object(self) -> str | None:
        found, wanted = self._found.get("objects"), self._wanted["objects"]
        if isinstance(found, dict):
            changed = [name for name in wanted | found if found.get(name) != wanted.get(name)]
            return f"{changed[0]} has been added, removed or changed" if changed else None
        # Release 1 recorded only hashes of the hulls, whose last bits depend on how the files are read.
        is_same = all(self._found[key] == self._wanted[key] for key in _SHAPES) or self._has_same_meshes()
        return None if is_same else "an object has been added, removed or changed"

    def _has_same_meshes(self) -> bool:
        """Whether objects/ has a folder for each item and no more, with meshes that reach as far as the item's."""
        folders = {path.name.partition("_")[0]: path for path in self._out.glob("objects/[0-9]*_*") if not path.suffix}
        if folders.keys() != set(map(str, range(len(self._asset_files)))):
            return False
        for index, (item, asset) in enumerate(self._asset_files.items()):
            folder = folders[str(index)]
            meshes = {"visual.obj": item.visual_vertices, "collision.obj": np.vstack(item.source_hulls)}
            stored = {name: read_mesh(folder / name).vertices for name in meshes if (folder / name).is_file()}
            gaps_m = [abs(_reach(stored[name]) - _reach(meshes[name])).max() for name in stored]
            if not asset.folder.name.startswith(folder.name) or max(gaps_m, default=np.inf) > _SAME_WITHIN_M:
                return False
        return True


def _identity(job: JobConfig, placer: Placer, items: list[ObjectAsset]) -> dict[str, Any]:
    weights = [] if isinstance(placer.policy, str) else list(placer.policy.state_dict().values())
    pool, supports = placer.assets
    task = placer.config.task.replace(objects=None, support=None, strict=False, rendering=False, realtime=False)
    # A setting at its default is left out, so that one added by a later version does not make this another job.
    defaults, names = TaskConfig().flat(), [item.name for item in pool]
    names += [f"the support ({'in' if s.inside else 'on'}) {s.shape.name}" for s in supports if s.shape]
    choices = {name: value for name in ("require", "min_num_objects") if (value := getattr(job, name))}
    identity = {
        "seed": job.seed,
        "task": {name: value for name, value in task.flat().items() if value != defaults[name]} | choices,
        "policy": content_hash(*(w.numpy().tobytes() for w in weights)) if weights else placer.policy,
        "pool": content_hash(*(item.name.encode() + item.prepared_hull.tobytes() for item in pool)),
        "supports": content_hash(*(support.mesh.vertices.tobytes() + bytes([support.inside]) for support in supports)),
        "objects": dict(zip(names, map(ObjectAsset.fingerprint, items), strict=True)),
    }
    return json.loads(json.dumps(identity))


def _read(path: Path) -> dict[str, Any]:
    """The record at `path`, or an empty one if the file is missing or is not ours."""
    with contextlib.suppress(OSError, ValueError):
        content = json.loads(path.read_bytes())
        if isinstance(content, dict) and content.keys() >= {*_SETTINGS, *_SHAPES}:
            return content
    return {}


def _reach(vertices: np.ndarray) -> np.ndarray:
    return (vertices @ _DIRECTIONS).max(0)
