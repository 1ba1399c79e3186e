"""Train and evaluate the runs behind the figures in the docs. Run it again to carry on after a stop."""

import collections
import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tyro

from benchmarks import commands
from benchmarks.experiments import CONCAVE, EXPERIMENTS, QUICK, Experiment
from benchmarks.objects.concave_parts import write_concave_parts
from benchmarks.report import write_report
from common.errors import UserError, reporting_errors
from common.logs.progress_csv import read_rows
from common.parallel.cluster import ray_cluster
from common.storage.files import make_folder

_CURVE_KEYS = ("global_step", "success_rate", "episode/return", "round", "episode/grasped", "reward/reach")

Job = tuple[str, int]
"""An experiment's name and a seed."""


def reproduce(
    names: tyro.conf.Positional[tuple[str, ...]] = (),
    seeds: tuple[int, ...] = (),
    out: Path = commands.OUT,
    ray_address: str | None = None,
    quick: bool = False,
) -> None:
    """Train and evaluate the runs behind the figures in the docs.

    Args:
        names: Experiments or projects. Default: all, which takes hours.
        seeds: Seeds in place of each experiment's own.
        out: Where the runs go, a JSON file of results for each experiment, and report.md.
        ray_address: Spread the runs over this Ray cluster: auto, or HOST:PORT.
        quick: One short run of each project on the built-in objects and arm, in ten minutes in all.
    """
    known = QUICK if quick else EXPERIMENTS
    if unknown := set(names) - known.keys() - {run.project for run in known.values()}:
        raise UserError(f"there is no {min(unknown)!r}; choose a project or one of {', '.join(known)}")
    chosen = {name: run for name, run in known.items() if not names or {name, run.project} & set(names)}
    paths = {name: make_folder(out) / f"{name}.json" for name in chosen}
    jobs = {
        (name, seed): (run, seed, out / f"{name}-seed{seed}")
        for name, run in chosen.items()
        for seed in seeds or run.seeds
        if f"seed {seed}" not in commands.read_results(paths[name])
    }
    if any(CONCAVE in (run.train or "") for run, _, _ in jobs.values()):
        write_concave_parts(Path(CONCAVE))
    here = ((job, _measure(*arguments)) for job, arguments in jobs.items())
    for (name, seed), result in _measure_remotely(jobs, ray_address) if ray_address else here:
        commands.keep_result(paths[name], f"seed {seed}", result)
    by_project: dict[str, dict[str, Any]] = collections.defaultdict(dict)
    for name, run in chosen.items():
        by_project[run.project][name] = commands.read_results(paths[name])
    print(f"{write_report(by_project, out)}\nThat is {out / 'report.md'}.")


def _measure_remotely(jobs: dict[Job, tuple[Experiment, int, Path]], address: str) -> Iterator[tuple[Job, Any]]:
    """Every node has the checkout, the working folder and the data at the paths that this one has."""
    folder, variables = Path.cwd(), {"PYTHONPATH": str(Path(__file__).parent.parent)}
    variables |= {name: value for name, value in os.environ.items() if name == commands.DATA[1:]}

    def measure(*arguments: Any) -> dict[str, Any]:
        os.chdir(folder)
        return _measure(*arguments)

    with ray_cluster(address) as ray:
        task = ray.remote(num_cpus=2, runtime_env={"env_vars": variables})(measure)
        running = {task.remote(*arguments): job for job, arguments in jobs.items()}
        while running:
            (done,), _ = ray.wait(list(running))
            yield running.pop(done), ray.get(done)


def _measure(experiment: Experiment, seed: int, folder: Path) -> dict[str, Any]:
    project, checkpoint = experiment.project, None if experiment.train is None else folder
    result: dict[str, Any] = commands.provenance()
    if experiment.train is not None:
        flags = f"{experiment.train} --seed {seed}"
        result |= {"train": f"python -m {project}.train {flags}", "training_s": commands.train(project, flags, folder)}
        result["commit"] = commands.read_results(folder / "config.json")["git_commit"]
        rows = read_rows(folder / "progress.csv")
        points = rows[:: -(len(rows) // 20 or 1)][::-1]
        result["training_steps"] = rows[-1]["global_step"]
        result["training_curve"] = [
            " ".join(f"{key} {row[key]:g}" for key in _CURVE_KEYS if key in row) for row in points
        ]
        result["peak_memory_mb_by_minute"] = " ".join(
            str(max(row["memory_mb"] for row in minute))
            for _, minute in itertools.groupby(rows, lambda row: row["elapsed_s"] // 60)
        )
    result["evaluate"] = f"python -m {project}.evaluate {experiment.evaluate}"
    result["evaluation"] = commands.evaluate(project, experiment.evaluate, checkpoint)
    result["variations"] = {
        label: {"flags": flags} | commands.evaluate(project, f"{experiment.evaluate} {flags}", checkpoint)
        for label, flags in experiment.variations.items()
    }
    return result


if __name__ == "__main__":
    with reporting_errors():
        tyro.cli(reproduce)
