"""`python -m benchmarks.speed`."""

from pathlib import Path

import tyro

from benchmarks import commands
from benchmarks.speed.comparison import compare, comparison_table
from benchmarks.speed.growth import JOBS, grow, growth_table
from benchmarks.speed.tasks import TASKS
from common import cli
from common.errors import UserError, notice


def speed(names: tyro.conf.Positional[tuple[str, ...]] = (), out: Path = commands.OUT) -> None:
    """Measure the core beside Stable-Baselines3, and the projects at ten times the size. It carries on after a stop.

    Args:
        names: Tasks and jobs. Default: all, which takes about twelve minutes.
        out: Where speed.json goes.
    """
    known, path = [*TASKS, *JOBS], out / "speed.json"
    if unknown := set(names) - set(known):
        raise UserError(f"there is no {min(unknown)!r}; choose among {', '.join(known)}")
    for name in names or known:
        if name not in commands.read_results(path):
            notice(f"Measuring {name}.")
            commands.keep_result(path, name, compare(TASKS[name]) if name in TASKS else grow(JOBS[name]))
    results = commands.read_results(path)
    for table, kind in (comparison_table, TASKS), (growth_table, JOBS):
        if measured := {name: results[name] for name in kind if name in results}:
            print(table(measured), end="\n\n")


if __name__ == "__main__":
    with cli.reporting_errors():
        tyro.cli(speed)
