"""Finding users' files, and writing ours so that a crash cannot cut one short."""

import contextlib
import csv
import functools
import hashlib
import io
import os
import re
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import psutil

from common.errors import UserError


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary name, and move what was written there to `path` in one step."""
    temporary = partial_path(path)
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def partial_path(path: Path) -> Path:
    """The hidden name under which this process writes `path`, a file or a folder, until it is whole."""
    return path.with_name(f".{path.name}.{os.getpid()}.partial")


def remove_partial_files(folder: Path, recursive: bool = True, is_locked: bool = False) -> None:
    """Delete what killed processes left half-written. What a living process is writing stays.

    In a folder that `is_locked` nobody else writes, so a living process there has only been given a dead one's id.
    """
    for path in list((folder.rglob if recursive else folder.glob)(".*.partial")):
        writer = path.name.split(".")[-2]
        if writer.isdigit() and (is_locked or not psutil.pid_exists(int(writer))):
            shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(missing_ok=True)


def user_path(path: str | os.PathLike) -> Path:
    """A path as a user writes it, in which `~` is the home folder."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 - Path.expanduser raises on a file name such as ~draft.obj.


def make_folder(path: str | Path) -> Path:
    path = user_path(path)
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"cannot make the folder {path} ({error.strerror}); choose another") from error
    return path


def cache_folder(name: str) -> Path:
    """A folder for results that can be made again, under TABLETOP_CACHE or the user's cache folder."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = make_folder(Path(os.environ.get("TABLETOP_CACHE") or user_cache / "tabletop-rl") / name)
    _tidy_once(folder)
    return folder


@functools.cache
def _tidy_once(folder: Path) -> None:
    remove_partial_files(folder, recursive=False)


def natural_key(path: Path) -> list[tuple[str, int]]:
    """Sorts `part2` before `part10`, whatever the letter case."""
    return [(text, int(digits or -1)) for text, digits in re.findall(r"(\D*)(\d*)", path.as_posix().casefold())]


def visible_entries(folder: Path) -> list[Path]:
    """A folder's entries in natural order, without what operating systems and archivers leave there."""
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder; check the path")
    return sorted((path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX"))), key=natural_key)


def files_with_suffix(folder: Path, suffixes: Collection[str]) -> list[Path]:
    return [path for path in visible_entries(folder) if path.suffix.lower() in suffixes and path.is_file()]


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]], first_columns: Sequence[str] = ()) -> list[str]:
    """Write rows under the union of their keys, which it returns. Text that a spreadsheet would run is quoted."""
    columns = list(dict.fromkeys([*first_columns, *(key for row in rows for key in row)]))
    with atomic_write(path) as temporary, temporary.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, columns)
        writer.writeheader()
        writer.writerows({key: _escape_formula(value) for key, value in row.items()} for row in rows)
    return columns


def _escape_formula(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value


def content_hash(*contents: bytes | Path) -> str:
    """A path stands for its file's bytes, which are never all in memory."""
    digest = hashlib.sha256()
    for content in contents:
        with content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as stream:
            digest.update(hashlib.file_digest(stream, "sha256").digest())
    return digest.hexdigest()[:24]


def cached_files(kind: str, files: Mapping[str, bytes]) -> Path:
    """A folder that holds `files`, for a simulator that only reads from disk. It is named for their content."""
    folder = cache_folder(f"{kind}/{content_hash(*(name.encode() + content for name, content in files.items()))}")
    for name, content in files.items():
        # The names can come from a checkpoint, so they must not lead out of the folder.
        path = folder / Path(name).name
        if not path.exists() or path.read_bytes() != content:
            with atomic_write(path) as temporary:
                temporary.write_bytes(content)
    return folder
