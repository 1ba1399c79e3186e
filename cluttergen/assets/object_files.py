"""Finding a user's object files, and reading each or leaving it out."""

import itertools
import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy as np
from pydantic import Field, model_validator
from scipy.spatial import QhullError

from cluttergen.assets.sources import Source, from_urdf, solid
from cluttergen.config import TaskConfig
from cluttergen.config.json_files import JsonModel
from common.cli.settings import Positive
from common.errors import UserError, notice
from common.geometry.axes import Z_UP_FROM
from common.geometry.discovery import find_models
from common.geometry.meshes import MESH_SUFFIXES, METRES_PER_UNIT, Model, join, model_files, read_model, units_that_fit
from common.geometry.urdf import Urdf, named_meshes
from common.logs.console import Progress
from common.storage.files import content_hash

T = TypeVar("T")
Report = Callable[[float, str], None]
"""Takes the share of an object's preparation that is done, and the step that begins."""

MAX_POOL = 10_000
JOB_RECORDS = ("job.json", "cluttergen_job.json")
"""The file that marks a folder of scenes. It takes the second name where the first is the user's."""

_SUFFIXES = (".urdf", *MESH_SUFFIXES)
_LABEL_NAMES = ("label.json", "Label.json", "label.JSON", "LABEL.JSON")
_GENERATED = re.compile(r"(?P<out>(.*/)?)(objects/\d+_[\w-]*(\.old\d*)?/[^/]+|scene_\d{6,}\.\w+)")
_PLAUSIBLE_M = (0.005, 3.0)
_MAX_PIECES = 1000
"""A plain mesh with more has a group for each face or patch, and not for each convex part."""


class Label(JsonModel):
    """What the label.json beside a URDF says."""

    scale: Positive = Field(1.0, alias="globalScaling")
    queried_region: Literal["on", "in"] | None = None
    """Where other objects could go."""

    @model_validator(mode="before")
    @classmethod
    def _drop_unset(cls, content: Any) -> Any:
        """ClutterGen's labels have null or "None" for a default."""
        is_dict = isinstance(content, dict)
        return {key: value for key, value in content.items() if value not in (None, "None")} if is_dict else content


@dataclass(frozen=True)
class ObjectFile:
    """Where an object is, before it is read."""

    name: str
    path: Path
    task: TaskConfig

    @property
    def is_urdf(self) -> bool:
        return self.path.suffix.lower() == ".urdf"

    def label(self) -> Label:
        paths = map(self.path.with_name, _LABEL_NAMES if self.is_urdf else ())
        return next((Label.read(path) for path in paths if path.is_file()), Label(globalScaling=1))

    def fingerprint(self) -> str:
        """A hash of all that `read` depends on, but for the images that a URDF itself names."""
        if self.is_urdf:
            return content_hash(str(self.label().scale).encode(), *Urdf(self.path).files())
        return content_hash(f"{self.task.units} {self.task.up_axis}".encode(), *model_files(self.path))

    def origin(self) -> dict[str, Any]:
        """What finds this file again and tells whether it has changed, as plain data."""
        reading = {"units": self.task.units, "up_axis": self.task.up_axis}
        textures = content_hash(*Urdf(self.path).textures()) if self.is_urdf else ""
        return {"path": str(self.path.absolute()), "fingerprint": self.fingerprint(), "textures": textures, **reading}

    def read(self, as_support: bool = False, joints: dict[str, float] | None = None) -> Source:
        if not self.is_urdf:
            return self._read_mesh(as_support)
        source = from_urdf(Urdf(self.path), self.label().scale, joints)
        self._check_size(join(source.pieces).extents.max(), "set globalScaling in a label.json beside it")
        if source.mass_kg <= 0 and not as_support:
            raise UserError(f"{self.path} has no mass, so it could never move; give its links a mass")
        return source

    def _read_mesh(self, as_support: bool) -> Source:
        model, scale = read_model(self.path), METRES_PER_UNIT[self.task.units]
        size, stated = join(model.pieces).extents.max(), model.metres_per_unit
        # A file's own unit holds, unless it cannot be meant: converters copy millimetres into glTF as they are.
        if stated and (_is_plausible(size * stated) or not _is_plausible(size * scale) or self.task.units == "m"):
            scale = stated
        guesses = " or ".join(units_that_fit(size, 0.02, 2.5 if as_support else 0.6))
        is_curable = guesses and not (stated and guesses == "m")
        self._check_size(size * scale, f"pass --units {guesses}" if is_curable else "export it at its real size")
        transform = Z_UP_FROM[self.task.up_axis or model.up_axis or "z"] @ np.diag([scale] * 3 + [1])
        look = Model([piece.apply_transform(transform) for piece in model.pieces])
        pieces = look.shapes()
        if len(pieces) > _MAX_PIECES:
            pieces = [join(pieces)]
            pieces[0].merge_vertices()
        return solid(pieces, look.colour, look)

    def _check_size(self, size_m: float, cure: str) -> None:
        if not _is_plausible(size_m):
            raise UserError(f"{self.path} is {size_m:.3g} m across, which is implausible; {cure}")


def find_objects(folder: Path, task: TaskConfig) -> list[ObjectFile]:
    """The URDFs and meshes in a folder, at any depth, without the scenes that `generate` wrote there."""

    def is_generated(route: str) -> bool:
        match = _GENERATED.fullmatch(route)
        return match is not None and any((folder / match["out"] / name).is_file() for name in JOB_RECORDS)

    found = find_models(folder, MAX_POOL, _SUFFIXES, named_meshes, is_output=is_generated)
    if not found:
        raise UserError(f"{folder} holds 0 URDFs or meshes; give one with 1 to {MAX_POOL} of {', '.join(_SUFFIXES)}")
    return [ObjectFile(name, path, task) for name, path in found.items()]


def support_files(path: Path, task: TaskConfig) -> list[ObjectFile]:
    """The supports that `path` is or holds. A `mobility.urdf` on its own is named for its folder, as in a pool."""
    if not path.is_dir() and path.suffix.lower() not in _SUFFIXES:
        raise UserError(f"{path} is of no format that can be read; give one of {', '.join(_SUFFIXES)}")
    files = find_objects(path, task) if path.is_dir() else [ObjectFile(_text(path.stem), path, task)]
    if len(files) > 1 or files[0].path.stem.lower() != "mobility":
        return files
    folder = Path(os.path.abspath(files[0].path)).parent  # noqa: PTH100 - a link keeps its own name.
    return [ObjectFile(_text(f"{_category(folder)}_" * folder.name.isdigit() + folder.name), files[0].path, task)]


def _category(folder: Path) -> str:
    """PartNet-Mobility numbers its folders, and says in each what it holds."""
    try:
        return str(json.loads((folder / "meta.json").read_bytes())["model_cat"])
    except (OSError, ValueError, LookupError, TypeError):
        return folder.parent.name


def _text(name: str) -> str:
    return os.fsencode(name).decode(errors="replace")


def load_usable(
    files: list[ObjectFile], load: Callable[[ObjectFile, Report], T], kind: str, enough: int = MAX_POOL
) -> list[T]:
    """Load `enough` files. One that fails is named and left out, unless the task is strict or no other is left."""
    loaded, causes, progress = list[T](), list[str](), Progress(f"preparing {kind}")

    def report(share: float, step: str) -> None:
        done = len(loaded) + len(causes)
        progress.show((done + share) / len(files), f"{files[done].name}: {step}")

    try:
        for file in itertools.takewhile(lambda _: len(loaded) < enough, files):
            try:
                report(0, "reading")
                loaded.append(load(file, report))
            except (UserError, QhullError, PermissionError) as error:
                cause = str(error) if isinstance(error, UserError) else _cause(file, error)
                if file.task.strict or len(files) == 1:
                    raise UserError(cause) from error
                causes.append(cause)
                notice(f"Leaving out {file.name}: {cause}.")
    finally:
        progress.close()
    if causes and not loaded:
        raise UserError(f"none of the {len(causes)} {kind} can be used. For one, {causes[0]}")
    return loaded


def _cause(file: ObjectFile, error: Exception) -> str:
    if isinstance(error, PermissionError):
        return f"cannot open {error.filename} ({error.strerror}); check its permissions"
    return f"{file.path} has a shape too thin or degenerate for a convex hull; give it some thickness"


def _is_plausible(size_m: float) -> bool:
    return _PLAUSIBLE_M[0] <= size_m <= _PLAUSIBLE_M[1]
