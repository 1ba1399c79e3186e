"""The folder that `render` fills. It knows its job, so that it never mixes two, and its ids never change."""

import json
import shutil
from pathlib import Path
from typing import Any, NamedTuple

from cluttergen.config.dataset import DatasetConfig
from cluttergen.formats.bodies import Body
from cluttergen.formats.scene_files import read_scene
from common.cli.settings import flag
from common.errors import UserError
from common.storage.files import atomic_write, content_hash, natural_key

STAMP = "scene_hash.txt"
"""In each scene's folder, what its images were made from."""


class Catalogue(NamedTuple):
    """The bodies of all scenes."""

    fingerprints: dict[Body, str]
    ids: dict[Body, int]
    """Of the objects. A support has none."""
    models: list[tuple[str, str]]
    """The name and the fingerprint of each id, from 1."""

    def stamp(self, path: Path) -> str:
        """A hash of what a scene looks like, however its file is laid out and wherever its sources lie."""
        content = read_scene(path)
        entries = ((Body.of(entry, path), entry.pose) for entry in (content.support, *content.objects))
        return content_hash(json.dumps([(b.name, self.fingerprints[b], pose) for b, pose in entries]).encode())


class DatasetFolder:
    """Making one refuses a folder of another job, and changes nothing in it."""

    def __init__(self, job: DatasetConfig) -> None:
        self._out = out = Path(job.out)
        self.camera, self.previews = out / "camera.json", out / "previews.png"
        self.models_info, self._record = out / "models/models_info.json", out / "render.json"
        self.unfinished = out / ".rendering"
        """A scene is written here, and moved once it is whole."""
        self._settings = {name: getattr(job, name) for name in ("views", "width", "height", "seed")}
        self._models: list[tuple[str, str]] = []
        ours = self._record, self.camera, self.previews, out / "models", out / "train"
        if not (taken := [path for path in ours if path.exists()]):
            return
        try:
            record = json.loads(self._record.read_bytes())
            self._models = [(name, fingerprint) for name, fingerprint in record["models"]]
            changed = [name for name, value in self._settings.items() if record[name] != value]
        except (OSError, ValueError, KeyError, TypeError):
            raise UserError(f"{taken[0]} is there, and not from a job of render's; choose another --out") from None
        if changed:
            setting = f"{flag(changed[0])} {record[changed[0]]}"
            raise UserError(f"{out} was rendered with {setting}; pass that, or choose another --out")

    def scene(self, number: int) -> Path:
        return self._out / f"train/{number:06d}"

    def model(self, obj_id: int) -> Path:
        return self._out / f"models/obj_{obj_id:06d}.ply"

    def catalogue(self, objects: dict[Body, str], supports: dict[Body, str]) -> Catalogue:
        """Objects that the folder does not know yet get the next ids, in the order of their names."""
        new = {(body.name, fingerprint) for body, fingerprint in objects.items()}.difference(self._models)
        models = self._models + sorted(new, key=lambda model: (natural_key(Path(model[0])), model))
        ids = {model: obj_id for obj_id, model in enumerate(models, 1)}
        return Catalogue(objects | supports, {body: ids[body.name, mark] for body, mark in objects.items()}, models)

    def holds(self, number: int, path: Path, catalogue: Catalogue) -> bool:
        if not (scene := self.scene(number)).exists():
            return False
        if not (scene / STAMP).is_file() or (scene / STAMP).read_text(errors="replace") != catalogue.stamp(path):
            raise UserError(f"{scene} does not show {path} as it is now; remove that folder, or choose another --out")
        return True

    def claim(self, catalogue: Catalogue) -> None:
        self.close()
        write_json(self._record, self._settings | {"models": catalogue.models})
        for name in ("models", "train"):
            (self._out / name).mkdir(exist_ok=True)
        if not self.models_info.exists():
            write_json(self.models_info, {})

    def close(self) -> None:
        shutil.rmtree(self.unfinished, ignore_errors=True)


def write_json(path: Path, content: Any) -> None:
    text = json.dumps(content, indent=1).encode() + b"\n"
    if not path.exists() or path.read_bytes() != text:
        with atomic_write(path) as temporary:
            temporary.write_bytes(text)
