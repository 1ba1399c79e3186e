"""The folder that holds one run."""

import contextlib
import datetime
import importlib.metadata
import json
import os
import platform
import shlex
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import filelock

from common.checkpoint import Checkpoint, load_checkpoint
from common.config import RUN_FORMAT, RunConfig, TrainConfig
from common.errors import UserError
from common.storage.files import atomic_write, make_folder, remove_partial_files

_RECORDED_PACKAGES = ("tabletop-rl", "torch", "numpy", "gymnasium", "mani_skill", "sapien", "pybullet", "numba")


def new_folder_path(project: str, config: RunConfig) -> Path:
    """Where a new run goes. It never goes over an old one."""
    if config.run_dir is not None:
        folder = Path(config.run_dir)
        # Hidden files and empty folders are all that a run leaves if it is killed before it has begun.
        if folder.is_file() or any(path.is_file() and not path.name.startswith(".") for path in folder.rglob("*")):
            quoted = shlex.quote(str(folder))
            raise UserError(f"{folder} is in use; choose another --run-dir, or carry on with --resume {quoted}")
        return _creatable(folder)
    name = f"{config.exp_name or project}-{datetime.datetime.now():%Y%m%d-%H%M%S}-seed{config.seed}"
    folder, copy = Path(config.save_dir) / name, 1
    while folder.exists():
        copy += 1
        folder = folder.with_name(f"{name}-{copy}")
    return _creatable(folder)


def _creatable(folder: Path) -> Path:
    nearest = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise UserError(f"cannot make the folder {folder}, since {nearest} is no writable folder; choose another")
    return folder


def stopped_folder_path(config: RunConfig) -> Path:
    if config.run_dir is None or not Path(config.run_dir, "config.json").is_file():
        raise UserError(f"there is no run to resume in {config.run_dir}; name a run folder")
    with lock_folder(Path(config.run_dir)):
        return Path(config.run_dir)


def last_checkpoint(folder: Path, project: str) -> Checkpoint | None:
    """Load last.pt, or return None for a run that was killed before it had saved or logged anything."""
    path = folder / "checkpoints" / "last.pt"
    if not path.exists() and not (folder / "progress.csv").exists():
        return None
    checkpoint = load_checkpoint(path, project)
    if checkpoint.training is None:
        raise UserError(f"{path} has no training state; start a new run from it with --checkpoint")
    return checkpoint


@contextlib.contextmanager
def lock_folder(folder: Path) -> Iterator[None]:
    """Make the folder, and keep other processes out of it."""
    lock = filelock.FileLock(make_folder(folder) / ".lock")
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        raise UserError(f"another process is training in {folder}; stop it, or choose another --run-dir") from None
    try:
        make_folder(folder / "checkpoints")
        remove_partial_files(folder, is_locked=True)
        yield
    finally:
        lock.release()


def command_line() -> str:
    return shlex.join(["python", *sys.orig_argv[1:]])


def write_config(folder: Path, project: str, config: TrainConfig, command: str) -> None:
    versions = {"python": platform.python_version()}
    for package in _RECORDED_PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    content = {
        "format": RUN_FORMAT,
        "project": project,
        "command": command,
        "git_commit": git_commit(),
        "versions": versions,
        "settings": config.to_dict(),
    }
    with atomic_write(folder / "config.json") as temporary:
        temporary.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


def git_commit() -> str | None:
    """The commit of this code, if it runs from a checkout."""
    root = Path(__file__).parents[2]
    if not (root / ".git").exists():
        return None
    try:
        command = ["git", "describe", "--always", "--dirty", "--abbrev=12"]
        return subprocess.run(command, cwd=root, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return None
