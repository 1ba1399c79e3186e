"""The folder that `render` fills. It knows its job, so that it never mixes two, and its ids never change."""

import functools
import json
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cluttergen.config.dataset import DatasetConfig
from cluttergen.config.json_files import read_json
from cluttergen.formats.bodies import Body
from cluttergen.formats.datasets import bop, bop_models, yolo
from cluttergen.formats.datasets.camera_file import CameraFile
from cluttergen.formats.scene_files import read_scene
from cluttergen.generation.dataset_record import DatasetRecord, SplitSettings
from cluttergen.graphics.visual_mesh import VisualMesh
from common.errors import UserError, notice
from common.storage.files import atomic_write, content_hash, make_folder, remove_partial_files

STAMP = "scene_hash.txt"
"""In each scene's folder, what its images were made from."""


class Catalogue(NamedTuple):
    """The bodies of all scenes."""

    fingerprints: dict[Body, str]
    textures: dict[Body, str]
    ids: dict[Body, int]
    """Of the labelled objects."""

    def stamp(self, path: Path) -> str:
        """Hashes of what a scene looks like, however its file is laid out and wherever its sources lie."""
        content = read_scene(path)
        entries = [(Body.of(entry, path), entry) for entry in (content.support, *content.objects)]
        shapes = [
            (b.name, self.fingerprints[b], entry.pose, *["distractor"] * entry.distractor) for b, entry in entries
        ]
        textures = [self.textures[body] for body, _ in entries]
        return " ".join(content_hash(json.dumps(facts).encode()) for facts in (shapes, textures))

    def visual(self, body: Body) -> VisualMesh:
        return body.visual(self.fingerprints[body])


class DatasetFolder:
    """Making one refuses a folder of another job, and changes nothing in it."""

    def __init__(self, job: DatasetConfig, camera: CameraFile) -> None:
        self._out = out = Path(job.out)
        self.split, self.previews, self._record_path = out / job.split, out / "previews.png", out / "render.json"
        self.unfinished = out / ".rendering"
        """A scene is written here, and moved once it is whole."""
        is_ours = self._record_path.exists()
        self.record = DatasetRecord.load(self._record_path) if is_ours else DatasetRecord(camera=camera.intrinsics)
        claimed = [] if is_ours else ["camera.json", "previews.png", "models", "models_eval"]
        claimed += [] if job.split in self.record.splits else [job.split, _targets_name(job.split, "bop19")]
        claimed += ["data.yaml", "images", "labels"] if job.yolo and not self.record.yolo else []
        if taken := [out / name for name in claimed if (out / name).exists()]:
            raise UserError(f"{taken[0]} is there, and not from a job of render's; move it, or choose another --out")
        wanted = SplitSettings(views=job.views, seed=job.seed, depth_noise=job.depth_noise, camera_pose=camera.pose)
        found = self.record.camera | self.record.splits.setdefault(job.split, wanted).model_dump()
        for name, value in (camera.intrinsics | wanted.model_dump()).items():
            if found.get(name) != value:
                setting = _setting(name, found.get(name))
                raise UserError(f"{out} was rendered with {setting}; pass that, or choose another --out")
        self.record.yolo |= job.yolo
        self._infos = {kind: self._read_infos(kind) for kind in ("models", "models_eval")}

    def scene(self, number: int) -> Path:
        return self.split / f"{number:06d}"

    def model(self, obj_id: int, kind: str = "models") -> Path:
        return self._out / kind / f"obj_{obj_id:06d}.ply"

    def has_model(self, obj_id: int) -> bool:
        return all(str(obj_id) in infos and self.model(obj_id, kind).exists() for kind, infos in self._infos.items())

    def diameters_mm(self) -> dict[int, float]:
        path = self._out / "models/models_info.json"
        return {obj_id: size.diameter for obj_id, size in read_json(path, dict[int, bop.ModelSize]).items()}

    def catalogue(self, objects: list[Body], others: Iterable[Body], pool: list[str]) -> Catalogue:
        """Give the objects ids. Of those that share a name and differ, the first takes the id that the name has."""
        bodies = dict.fromkeys([*objects, *others])
        catalogue = Catalogue({b: b.fingerprint() for b in bodies}, {b: b.textures() for b in bodies}, {})
        self.record.reserve_ids(pool)
        self.record.reserve_ids(body.name for body in objects)
        examples: dict[int, Body] = {}

        def visual(model: Body | int) -> VisualMesh:
            if isinstance(model, int) and model not in examples:
                return bop_models.read_written_model(self.model(model))
            return catalogue.visual(examples[model] if isinstance(model, int) else model)

        # Sizes are kept, so that a hundred scales of one object are not each read a hundred times.
        size_m = functools.cache(lambda model: np.ptp(visual(model).vertices, axis=0))

        def is_same(body: Body, obj_id: int) -> bool:
            if obj_id not in examples and not self.model(obj_id).exists():
                return False
            is_near = np.abs(size_m(body) - size_m(obj_id)).max() < 1e-4
            return is_near and bop_models.is_same_model(visual(body), visual(obj_id))

        for body in objects:
            fingerprint = f"{catalogue.fingerprints[body]} {catalogue.textures[body]}"
            catalogue.ids[body] = self.record.id_of(body.name, fingerprint, functools.partial(is_same, body))
            examples.setdefault(catalogue.ids[body], body)
        return catalogue

    def holds(self, number: int, path: Path, catalogue: Catalogue) -> bool:
        if not (scene := self.scene(number)).exists():
            return False
        stored = (scene / STAMP).read_text(errors="replace").split() if (scene / STAMP).is_file() else []
        if not stored or stored != catalogue.stamp(path).split()[: len(stored)]:
            raise UserError(
                f"{scene} does not show {path} as it is now; remove that folder, or choose another --split or --out"
            )
        return True

    def claim(self) -> None:
        self.close()
        _write_json(self._record_path, self.record.model_dump())
        for folder in (self.split, *(self._out / kind for kind in self._infos)):
            remove_partial_files(make_folder(folder), recursive=False)
        remove_partial_files(self._out / "labels")
        if not (camera := self._out / "camera.json").exists():
            _write_json(camera, self.record.camera | {"depth_scale": bop.DEPTH_SCALE})

    def add_infos(self, added: dict[int, dict[str, Any]]) -> None:
        """What a user has changed in an entry, such as its symmetries, stays, and a new models_eval/ starts from it."""
        for kind, infos in self._infos.items():
            if added or not (self._out / kind / "models_info.json").exists():
                for key, info in ((str(obj_id), info) for obj_id, info in added.items()):
                    infos[key] = info | self._infos["models"].get(key, {}) | infos.get(key, {})
                _write_json(self._out / kind / "models_info.json", dict(sorted(infos.items(), key=lambda e: int(e[0]))))

    def write_indexes(self) -> None:
        """The files that list all scenes: the targets of bop_toolkit's evaluation, and YOLO's."""
        if not self.split.name.startswith("train"):
            for version, targets in bop.evaluation_targets(_scenes_in(self.split)).items():
                _write_json(self._out / _targets_name(self.split.name, version), targets)
        if not self.record.yolo:
            return
        classes = {model.id: index for index, model in enumerate(self.record.models)}
        for scene in (scene for split in self.record.splits for scene in _scenes_in(self._out / split)):
            yolo.add_scene(scene, classes, int(self.record.camera["width"]), int(self.record.camera["height"]))
        path, names = self._out / "data.yaml", [model.name for model in self.record.models]
        _write(path, yolo.data_yaml(path, self.record.splits, names))
        if not any(split.startswith("val") for split in self.record.splits):
            notice(f"YOLO also needs validation images: render other scenes into {self._out} with --split val.")

    def close(self) -> None:
        shutil.rmtree(self.unfinished, ignore_errors=True)

    def _read_infos(self, kind: str) -> dict[str, dict[str, Any]]:
        if not (path := self._out / kind / "models_info.json").exists():
            return {}
        read_json(path, dict[int, bop.ModelSize])
        return read_json(path, dict[str, dict[str, Any]])


def _setting(name: str, value: Any) -> str:
    if name in ("views", "seed", "width", "height"):
        return f"--{name} {value}"
    if name == "depth_noise":
        return "--depth-noise" if value else "--no-depth-noise"
    return f"a camera whose {name.removeprefix('camera_')} is {'not fixed' if value is None else value}"


def _scenes_in(split: Path) -> list[Path]:
    return sorted(path for path in split.glob("*") if path.name.isdigit())


def _targets_name(split: str, version: str) -> str:
    return f"{split}_targets_{version}.json"


def _write_json(path: Path, content: Any) -> None:
    _write(path, json.dumps(content, indent=1).encode() + b"\n")


def _write(path: Path, content: bytes) -> None:
    if not path.exists() or path.read_bytes() != content:
        with atomic_write(path) as temporary:
            temporary.write_bytes(content)
