"""`python -m benchmarks.speed`."""

from pathlib import Path
from typing import Any

import tyro

from benchmarks import commands
from benchmarks.speed.comparison import compare, comparison_table
from benchmarks.speed.growth import JOBS, grow, growth_table
from benchmarks.speed.tasks import TASKS
from common.errors import notice, reporting_errors


def speed(names: tyro.conf.Positional[tuple[str, ...]] = (), out: Path = commands.OUT) -> None:
    """Measure the core beside Stable-Baselines3, and the projects at ten times the size. It carries on after a stop.

    Args:
        names: Tasks and jobs. Default: all, which takes about a quarter of an hour.
        out: Where speed.json goes.
    """
    known = {name: name for name in (*TASKS, *JOBS)}
    results = commands.measure_methods(known, names or list(known), _measure, out / "speed.json")
    for table, kind in (comparison_table, TASKS), (growth_table, JOBS):
        if measured := {name: results[name] for name in kind if name in results}:
            print(table(measured), end="\n\n")


def _measure(name: str, _folder: Path) -> dict[str, Any]:
    notice(f"Measuring {name}.")
    return compare(TASKS[name]) if name in TASKS else grow(JOBS[name])


if __name__ == "__main__":
    with reporting_errors():
        tyro.cli(speed)
