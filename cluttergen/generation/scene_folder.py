"""The folder that `generate` fills. It gains files, and those that are there stay as they are."""

import contextlib
import itertools
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

import filelock

from cluttergen.config import JobConfig
from common.errors import UserError, notice
from common.storage.files import atomic_write, files_with_suffix, make_folder, remove_partial_files

SUFFIXES = {"json": ".json", "glb": ".glb", "ply": ".ply", "mjcf": ".xml", "usd": ".usd"}
SCENE_FILE = re.compile(r"scene_(\d{6}|[1-9]\d{6,})(\.json|\.glb|\.ply|\.xml|\.usd)")

_NUMBERED = re.compile(r"scene[_ -]?(\d{1,18})\.json", re.IGNORECASE)


def scene_path(out: Path, index: int) -> Path:
    return out / f"scene_{index:06d}.json"


def numbered_scenes(folder: Path) -> dict[int, Path]:
    """A folder's scene files in the order of their numbers, which may be padded or not. No scene is passed over."""
    scenes: dict[int, Path] = {}
    for path in files_with_suffix(folder, [".json"]):
        if match := _NUMBERED.fullmatch(path.name):
            if (other := scenes.setdefault(int(match[1]), path)) != path:
                raise UserError(f"{other} and {path} have the same number; rename one, or move it out of the folder")
        elif _is_a_scene(path):
            raise UserError(f"{path} is a scene with no number; name it like scene_000123.json, or move it away")
    return dict(sorted(scenes.items()))


def _is_a_scene(path: Path) -> bool:
    with contextlib.suppress(OSError, ValueError, AttributeError, RecursionError):
        return json.loads(path.read_bytes()).keys() >= {"support", "objects"}
    return False


class Inventory:
    """What a folder holds of a job. Its memory grows with the scenes that are there, and not with those to come."""

    def __init__(self, job: JobConfig) -> None:
        self._count, held = job.count, defaultdict[str, set[int]](set)
        with os.scandir(job.out) as entries:
            for entry in entries:
                if (match := SCENE_FILE.fullmatch(entry.name)) and entry.is_file() and entry.stat().st_size:
                    held[match[2]].add(int(match[1]))
        self.is_empty = not held
        self._made = {index for index in held[".json"] if index < job.count}
        self.missing_count = job.count - len(self._made)
        self.missing_formats = {
            index: formats
            for index in sorted(self._made)
            if (formats := [kind for kind in job.formats if index not in held[SUFFIXES[kind]]])
        }
        """For the scenes that are there."""

    def missing_batches(self, size: int) -> Iterator[list[int]]:
        for first in range(0, self._count, size):
            if batch := [index for index in range(first, min(first + size, self._count)) if index not in self._made]:
                yield batch


@contextlib.contextmanager
def locked(out: Path) -> Iterator[None]:
    """Make the folder, and keep other jobs out of it."""
    lock = filelock.FileLock(make_folder(out) / ".generate.lock")
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        raise UserError(f"another process is generating into {out}; wait for it, or choose another --out") from None
    except OSError as error:
        raise UserError(f"cannot write to {out} ({error.strerror}); choose another --out") from error
    try:
        remove_partial_files(out, recursive=False)
        remove_partial_files(out / "objects")
        yield
    finally:
        lock.release()


def add_files(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write, in order, the files that are missing or cut short. One with other content is the user's edit."""
    for name, content in files.items():
        path = make_folder(folder) / name
        found = path.read_bytes() if path.is_file() else b""
        if not content.startswith(found):
            notice(f"Keeping {path}, which differs from what this job would write.")
        elif found != content:
            with atomic_write(path) as temporary:
                temporary.write_bytes(content)


def relink_sources(out: Path, moves: Mapping[tuple[bool, str], tuple[str | None, str]]) -> None:
    """Correct the scenes' paths to objects that have moved.

    `moves` maps (is the support, name) to the old `source`, or None if that was not recorded, and the new one.
    """
    corrected = 0
    for path in out.glob("*.json"):
        with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):  # It is no scene.
            scene = json.loads(text := path.read_bytes())
            for entry in (scene["support"], *scene["objects"]):
                old, new = moves.get((entry is scene["support"], entry.get("name")), ("", ""))
                source = out / entry.get("source", "")
                is_lost = old is None and source.name == Path(new).name and not source.is_file()
                if is_lost or entry.get("source", False) == old:
                    entry["source"] = new
            if scene != json.loads(text):
                corrected += 1
                with atomic_write(path) as temporary:
                    temporary.write_bytes(json.dumps(scene).encode() + b"\n")
    if corrected:
        notice(f"{out} or its objects have moved, so the paths to them were corrected in {corrected} scenes.")


def set_aside(path: Path) -> None:
    """Give a folder of an abandoned job another name, if it is there."""
    if path.exists():
        names = (path.with_name(f"{path.name}.old{number or ''}") for number in itertools.count())
        notice(f"Moved {path}, which is of another pool, to {path.rename(next(n for n in names if not n.exists()))}.")
