"""Writing results where earlier ones, or the user's own files, may lie. What is in the way is renamed, never lost."""

import contextlib
import itertools
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from common.errors import UserError, notice
from common.storage.files import make_folder, partial_path, remove_partial_files


def set_aside(path: Path, label: str = "earlier") -> Path:
    """Rename `policy.onnx` to `policy.earlier_1.onnx`, or the next number that is free."""
    return path.rename(_unused(path.parent, f"{path.stem}.{label}", path.suffix))


@contextlib.contextmanager
def output_folder(folder: str | Path, *patterns: str) -> Iterator[Path]:
    """Yield an empty folder, and move what was written there into `folder` once all of it is written.

    Files of the same names first go to `earlier_1/`, or the next number that is free. So do those that match
    `patterns`, which are for results that only some runs have.
    """
    folder = make_folder(folder)
    remove_partial_files(folder, recursive=False)
    try:
        scratch = tempfile.TemporaryDirectory(prefix=".", suffix=partial_path(Path("results")).name, dir=folder)
    except OSError as error:
        raise UserError(f"cannot write in {folder} ({error.strerror}); choose another folder") from error
    with scratch:
        yield Path(scratch.name)
        results = list(Path(scratch.name).iterdir())
        in_the_way = {folder / result.name for result in results if os.path.lexists(folder / result.name)}
        if in_the_way := in_the_way.union(*map(folder.glob, patterns)):
            earlier = make_folder(_unused(folder, "earlier"))
            for path in in_the_way:
                path.rename(earlier / path.name)
            notice(f"{folder} held earlier results, which are now in {earlier}.")
        for result in results:
            result.rename(folder / result.name)


def _unused(folder: Path, stem: str, suffix: str = "") -> Path:
    paths = (folder / f"{stem}_{number}{suffix}" for number in itertools.count(1))
    return next(path for path in paths if not os.path.lexists(path))
