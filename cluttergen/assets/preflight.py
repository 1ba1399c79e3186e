"""Refusing a pool before a command has spent seconds on importing torch."""

import contextlib
import functools
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from cluttergen.assets.object_files import ObjectFile, Report, find_objects, load_usable
from cluttergen.config import TaskConfig
from common.errors import NOTICES
from common.geometry.mesh_files import check_size
from common.geometry.urdf import Urdf

_UNITLESS, _QUICK_BYTES = (".obj", ".stl", ".ply"), 2_000_000
"""Such a mesh up to this size is read too, since wrong units are the commonest mistake."""


def refuse_early(settings: Mapping[str, Any]) -> None:
    """Raise the errors that would end the job, as far as they show quickly. `settings` are those of the flags."""
    task = TaskConfig(**{key: settings[key] for key in ("objects", "support", "units", "strict") if key in settings})
    for kind, name in (("objects", task.objects), ("supports", task.support)):
        if name is None or not Path(name).exists():
            continue
        with _notices_only_on_error():
            is_one_file = kind == "supports" and Path(name).is_file()
            files = [ObjectFile(name, Path(name), task)] if is_one_file else find_objects(Path(name), task)
            # A support's units can be the checkpoint's, which is not open yet.
            load_usable(files, functools.partial(_check, kind == "objects"), kind, enough=1)


def _check(may_read: bool, file: ObjectFile, report: Report) -> None:
    for mesh in Urdf(file.path).meshes() if file.is_urdf else [file.path]:
        check_size(mesh)
    if may_read and file.path.suffix.lower() in _UNITLESS and file.path.stat().st_size <= _QUICK_BYTES:
        file.read()


@contextlib.contextmanager
def _notices_only_on_error() -> Iterator[None]:
    """If the job goes on, loading the files gives the same notices."""
    held: list[logging.LogRecord] = []

    def hold(record: logging.LogRecord) -> bool:
        held.append(record)
        return False

    NOTICES.addFilter(hold)
    try:
        yield
        held.clear()
    finally:
        NOTICES.removeFilter(hold)
        for record in held:
            NOTICES.handle(record)
