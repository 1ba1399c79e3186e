"""Running the projects' own commands, as a user would, and keeping what they measured."""

import json
import os
import platform
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from common.errors import RunError, UserError
from common.parallel.hardware import memory_in_use_mb, usable_cores
from common.run.folder import git_commit
from common.storage.files import atomic_write, make_folder

OUT = Path("runs/benchmarks")
DATA = "$TABLETOP_REFERENCE_DATA"
RUN = "$RUN"
"""In an evaluation's flags, the run folder."""

Method = TypeVar("Method")


def module_arguments(command: str) -> list[str]:
    """The argument list of `python -m COMMAND`, which it shows."""
    if DATA in command and not os.environ.get(DATA[1:]):
        raise UserError(f"this benchmark needs the papers' objects; set {DATA[1:]} as docs/results.md describes")
    print(f"$ python -m {command}", file=sys.stderr, flush=True)
    return [sys.executable, "-m", *(os.path.expandvars(word) for word in shlex.split(command))]


def run_module(command: str) -> tuple[str, float]:
    """Run `python -m COMMAND`. Returns its standard output, and the seconds from launch to exit."""
    arguments, started = module_arguments(command), time.monotonic()
    finished = subprocess.run(arguments, stdout=subprocess.PIPE, text=True)
    _require_success(command, finished.returncode)
    return finished.stdout, time.monotonic() - started


def watch_module(command: str) -> list[tuple[float, float]]:
    """Run `python -m COMMAND`. Returns times from launch to exit, with the megabytes that it and its workers held."""
    samples = []
    with subprocess.Popen(module_arguments(command), stdout=sys.stderr) as process:
        while process.poll() is None:
            samples.append((time.time(), memory_in_use_mb(process.pid)))
            time.sleep(0.5)
    _require_success(command, process.returncode)
    return samples


def _require_success(command: str, status: int) -> None:
    if status:
        raise RunError(f"python -m {command} ended with status {status}")


def train(project: str, flags: str, folder: Path) -> float:
    """Train into `folder`, or carry on if a stopped run is there. Returns the seconds that the whole run took."""
    record = folder / "seconds.txt"
    if not record.exists():
        from common.checkpoint import load_checkpoint

        last = folder / "checkpoints" / "last.pt"
        earlier_s = load_checkpoint(last, project).run["elapsed_s"] if last.exists() else 0.0
        start = "--resume" if last.exists() else f"{flags} --run-dir"
        record.write_text(f"{earlier_s + run_module(f'{project}.train {start} {shlex.quote(str(folder))}')[1]:.1f}")
    return float(record.read_text())


def evaluate(project: str, flags: str, folder: Path | None) -> dict[str, Any]:
    checkpoint = "" if folder is None else f" --checkpoint {shlex.quote(str(folder))}"
    output, seconds = run_module(
        f"{project}.evaluate{checkpoint} {flags.replace(RUN, shlex.quote(str(folder)))} --json"
    )
    return json.loads(output) | {"evaluation_s": round(seconds, 1)}


def provenance() -> dict[str, Any]:
    """What every result says of the code and the machine that gave it."""
    return {"commit": git_commit(), "hardware": _hardware()}


def _hardware() -> str:
    info = Path("/proc/cpuinfo")
    models = (
        [line.split(":")[1].strip() for line in info.read_text().splitlines() if "model name" in line]
        if info.exists()
        else []
    )
    return f"{usable_cores()} of {os.cpu_count()} cores of {models[0] if models else platform.processor()}"


def read_results(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}


def keep_result(path: Path, key: str, result: dict[str, Any]) -> None:
    """Add one result to a file, so that a benchmark that is stopped loses only the run under way."""
    make_folder(path.parent)
    rounded = json.loads(json.dumps(result), parse_float=lambda text: round(float(text), 4))
    with atomic_write(path) as temporary:
        temporary.write_text(json.dumps(read_results(path) | {key: rounded}, indent=1) + "\n", encoding="utf-8")


def measure_methods(
    methods: Mapping[str, Method], chosen: Sequence[str], measure: Callable[[Method, Path], dict[str, Any]], path: Path
) -> dict[str, Any]:
    """Measure the chosen methods that the file at `path` lacks. Returns all that it then has, in the methods' order."""
    if unknown := set(chosen) - methods.keys():
        raise UserError(f"there is no method {min(unknown)!r}; choose among {', '.join(methods)}")
    for name in chosen:
        if name not in read_results(path):
            keep_result(path, name, measure(methods[name], path.with_name(f"{path.stem}-{name.replace(' ', '_')}")))
    measured = read_results(path)
    return {name: measured[name] for name in methods if name in measured}
