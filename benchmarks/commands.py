"""Running the projects' own commands, as a user would, and keeping what they measured."""

import json
import os
import platform
import shlex
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from common.errors import RunError, UserError
from common.files import make_folder, replacing

RESULTS = Path(__file__).parent / "results"
DATA = "$TABLETOP_REFERENCE_DATA"


def run_module(command: str) -> tuple[str, float]:
    """Run `python -m COMMAND`. Returns its standard output, and the seconds from launch to exit."""
    if DATA in command and not os.environ.get(DATA[1:]):
        raise UserError(f"this benchmark needs the papers' objects; set {DATA[1:]} as docs/results.md describes")
    print(f"$ python -m {command}", file=sys.stderr, flush=True)
    words, started = [os.path.expandvars(word) for word in shlex.split(command)], time.monotonic()
    finished = subprocess.run([sys.executable, "-m", *words], stdout=subprocess.PIPE, text=True)
    if finished.returncode:
        raise RunError(f"python -m {command} ended with status {finished.returncode}")
    return finished.stdout, time.monotonic() - started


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
    output, seconds = run_module(f"{project}.evaluate {flags} --json{checkpoint}")
    return json.loads(output) | {"evaluation_s": round(seconds, 1)}


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    models = (
        [line.split(":")[1].strip() for line in info.read_text().splitlines() if "model name" in line]
        if info.exists()
        else []
    )
    return f"{os.cpu_count()} cores of {models[0] if models else platform.processor()}"


def read_results(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}


def keep_result(path: Path, key: str, result: dict[str, Any]) -> None:
    """Add one result to a file, so that a benchmark that is stopped loses only the run under way."""
    make_folder(path.parent)
    rounded = json.loads(json.dumps(result), parse_float=lambda text: round(float(text), 4))
    with replacing(path) as temporary:
        temporary.write_text(json.dumps(read_results(path) | {key: rounded}, indent=1) + "\n", encoding="utf-8")
