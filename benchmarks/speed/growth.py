"""The projects' own commands at one size, and at ten times that."""

import shlex
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import trimesh
from tabulate import tabulate

from benchmarks import commands
from common.logs.progress_csv import read_rows
from common.storage.files import make_folder

_BRIEFLY = "--eval-episodes 1 --eval-share 1 --log-interval 1 --run-dir {run}"
_TACTILE = f"tactile_explorer.train {_BRIEFLY}"
_CLUTTER = f"cluttergen.train --no-use-curriculum {_BRIEFLY}"
# Both sizes must end in the same stage, and after their first iteration, which compiles the shaders.
_STACK = f"stack_cube.train --total-timesteps 5120 --num-steps 16 --num-eval-steps 1 {_BRIEFLY}"


class Job(NamedTuple):
    command: str
    """With `{size}`, or with `{objects}` for a folder of that many."""
    size: int


JOBS = {
    "tactile_envs": Job(f"{_TACTILE} --total-timesteps 163840 --num-envs {{size}}", 512),
    "tactile_objects": Job(f"{_TACTILE} --total-timesteps 49152 --objects {{objects}}", 10),
    "clutter_envs": Job(f"{_CLUTTER} --total-timesteps 10240 --num-envs {{size}}", 64),
    "clutter_objects": Job(f"{_CLUTTER} --total-timesteps 3072 --objects {{objects}}", 10),
    "clutter_scenes": Job("cluttergen.generate --count {size} --out {run}", 100),
    "stack_envs": Job(f"{_STACK} --imitation-share 1 --num-envs {{size}}", 16),
    "stack_ppo_envs": Job(f"{_STACK} --imitation-share 0 --num-envs {{size}}", 16),
}


def grow(job: Job) -> dict[str, Any]:
    return commands.provenance() | {"sizes": {size: _measure(job, size) for size in (job.size, 10 * job.size)}}


def growth_table(results: Mapping[str, Mapping[str, Any]]) -> str:
    rows = []
    for name, result in results.items():
        (size, small), (larger, large) = result["sizes"].items()
        keys = "seconds", "steps_per_s", "peak_memory_mb"
        changes = [f"{small[key]:,.0f} → {large[key]:,.0f}" if key in small else "" for key in keys]
        rows.append([name, f"{int(size):,} → {int(larger):,}", *changes])
    return tabulate(rows, ["Job", "Size", "Seconds in all", "Steps a second", "Peak MB"], "github")


def _measure(job: Job, size: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        run, objects = Path(folder, "run"), Path(folder, "objects")
        if "{objects}" in job.command:
            _write_prisms(objects, size)
        command = job.command.format(size=size, run=shlex.quote(str(run)), objects=shlex.quote(str(objects)))
        times, memory_mb = zip(*commands.watch_module(command), strict=True)
        result = {"seconds": times[-1] - times[0], "peak_memory_mb": max(memory_mb)}
        if (run / "progress.csv").exists():
            result["steps_per_s"] = read_rows(run / "progress.csv")[-1]["steps_per_s"]
        return result


def _write_prisms(folder: Path, count: int) -> None:
    """Convex prisms of about 10 cm, the same ones each time."""
    rng = np.random.default_rng(0)
    for index in range(count):
        angles = (np.arange(6) + rng.uniform(-0.4, 0.4, 6)) * np.pi / 3
        outline = rng.uniform(0.03, 0.07, (6, 1)) * np.column_stack([np.cos(angles), np.sin(angles)])
        corners = [(x, y, z) for x, y in outline for z in (0, 0.04)]
        trimesh.convex.convex_hull(np.array(corners)).export(make_folder(folder) / f"prism_{index}.stl")
