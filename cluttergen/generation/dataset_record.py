"""render.json, by which a dataset knows its camera, the settings of each split, and its objects' ids."""

import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Self

from pydantic import Field

from cluttergen.config.json_files import JsonModel, read_json
from cluttergen.formats.datasets.camera_file import CameraFile
from common.cli.settings import PositiveCount
from common.errors import UserError
from common.storage.files import natural_key

_BOP_NAME = re.compile(r"(?:^|_)obj_(\d{6})(?:\.\w+)?$")


def _to_format_2(record: dict[str, Any]) -> dict[str, Any]:
    """Format 1 had one split and one lens, and a model's id was its place in the list."""
    models = enumerate(record["models"], 1)
    return {
        "camera": CameraFile.default(record["width"], record["height"]).intrinsics,
        "splits": {"train": {"views": record["views"], "seed": record["seed"]}},
        "models": [{"id": obj_id, "name": name, "fingerprints": [mark]} for obj_id, (name, mark) in models],
    }


class SplitSettings(JsonModel):
    views: int
    seed: int
    depth_noise: bool = False
    camera_pose: list[float] | None = None


class ModelEntry(JsonModel):
    id: PositiveCount
    name: str
    fingerprints: list[str] = Field(default_factory=list)
    """Of the files that it stands for, or their beginnings. Empty if it holds the id of an object not yet seen."""


class DatasetRecord(JsonModel):
    format: int = 2
    camera: dict[str, int | float]
    splits: dict[str, SplitSettings] = Field(default_factory=dict)
    models: list[ModelEntry] = Field(default_factory=list)
    """It only grows, so that an entry's place in it can be its class in YOLO's labels."""
    yolo: bool = False

    @classmethod
    def load(cls, path: Path) -> Self:
        content = {"format": 1} | read_json(path, dict[str, Any])
        try:
            return cls.read(path, [_to_format_2], json.dumps(content).encode())
        except UserError:
            raise
        except (LookupError, TypeError, ValueError) as error:
            raise UserError(f"{path} is not as render wrote it ({error}); undo that, or choose another --out") from None

    def reserve_ids(self, names: Iterable[str]) -> None:
        """New names get the next ids in their natural order, but a model of a BOP set keeps its number."""
        new = sorted(set(names) - {model.name for model in self.models}, key=lambda n: (natural_key(Path(n)), n))
        taken, numbered = {0} | {model.id for model in self.models}, {}
        for name in new:
            if (match := _BOP_NAME.search(name)) and int(match[1]) not in taken:
                taken.add(int(match[1]))
                numbered[name] = int(match[1])
        others = enumerate((name for name in new if name not in numbered), max(taken) + 1)
        ids = sorted([*others, *((number, name) for name, number in numbered.items())])
        self.models += [ModelEntry(id=obj_id, name=name) for obj_id, name in ids]

    def id_of(self, name: str, fingerprint: str, is_same: Callable[[int], bool]) -> int:
        """The id of a named object. One that is not the same as any model of its name, by `is_same`, gets a new id."""
        namesakes = [model for model in self.models if model.name == name]
        model = next((model for model in namesakes if fingerprint.startswith(tuple(model.fingerprints))), None)
        if model is None:
            model = next((model for model in namesakes if not model.fingerprints or is_same(model.id)), None)
            if model is None:
                self.models.append(model := ModelEntry(id=max(each.id for each in self.models) + 1, name=name))
            model.fingerprints.append(fingerprint)
        return model.id
