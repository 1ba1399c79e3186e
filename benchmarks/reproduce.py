"""Train and evaluate the runs behind the figures in the docs. Run it again to carry on after a stop."""

from dataclasses import dataclass
from pathlib import Path

import tyro
from tabulate import tabulate

from benchmarks import commands
from benchmarks.commands import DATA
from benchmarks.concave_parts import write_concave_parts
from common import cli
from common.errors import UserError
from common.logs.table import read_rows
from common.run_folder import git_commit


@dataclass(frozen=True)
class Experiment:
    project: str
    train: str
    evaluate: str
    seeds: tuple[int, ...] = (1,)


_POLYGONS = f"--objects {DATA}/tactile/polygons --sensor-noise 0.005"
_CONCAVE = "runs/benchmarks/concave_parts"
_REDUCED = (
    "--cell-m 0.0125 --workspace-m 0.325 --num-orientations 4 --max-ep-len 30 --buffer-size 20000 "
    "--initial-batch-ep-len 30 --first-round-epochs 2 --discriminator-epochs 1 --explorer-steps 50000 "
    "--total-timesteps 140000 --running-stat-len 300 --log-interval 2 --use-bf16 "
    "--reward-type dense_linear --use-correctness"
)
_CURVE_KEYS = ("global_step", "success_rate", "episode/return", "round")

EXPERIMENTS = {
    "tactile_5_minutes": Experiment("tactile_explorer", f"{_POLYGONS} --minutes 5", "--episodes 2000"),
    "tactile_15_minutes": Experiment("tactile_explorer", f"{_POLYGONS} --minutes 15", "--episodes 2000", (1, 2, 3)),
    "tactile_concave": Experiment(
        "tactile_explorer", f"--objects {_CONCAVE} --units mm --minutes 5", "--episodes 2000"
    ),
    "tactile_paper_reduced": Experiment("tactile_explorer", f"--preset paper {_POLYGONS} {_REDUCED}", "--episodes 200"),
    "clutter_5_minutes": Experiment("cluttergen", f"--objects {DATA}/clutter/ycb --minutes 5", "--episodes 1000"),
    "stack_5_minutes": Experiment(
        "stack_cube", f"--robot-urdf {DATA}/so101/so101_new_calib.urdf --minutes 5", "--episodes 100"
    ),
}


def reproduce(
    names: tyro.conf.Positional[tuple[str, ...]] = (), seeds: tuple[int, ...] = (), out: Path = Path("runs/benchmarks")
) -> None:
    """Train and evaluate the runs behind the figures in the docs.

    Args:
        names: Experiments or projects. Default: all, which takes over an hour.
        seeds: Seeds in place of each experiment's own.
        out: Where runs go, and the results, one JSON file for each experiment.
    """
    chosen = {name: run for name, run in EXPERIMENTS.items() if not names or {name, run.project} & set(names)}
    if not chosen:
        raise UserError(f"no experiment matches; choose a project or one of {', '.join(EXPERIMENTS)}")
    rows = []
    for name, experiment in chosen.items():
        if _CONCAVE in experiment.train:
            write_concave_parts(Path(_CONCAVE))
        path = out / f"{name}.json"
        for seed in seeds or experiment.seeds:
            if f"seed {seed}" not in commands.read_results(path):
                commands.keep_result(path, f"seed {seed}", _measure(experiment, seed, out / f"{name}-seed{seed}"))
        for seed_name, result in commands.read_results(path).items():
            figures = result["evaluation"]
            means = ", ".join(
                f"{key} {value:.1f}"
                for key, value in figures.items()
                if key.startswith("mean_") and isinstance(value, float)
            )
            interval = "{:.3f} to {:.3f}".format(*figures["success_ci95"])
            rows.append([name, seed_name, result["training_s"], figures["success_rate"], interval, means])
    print(tabulate(rows, ["experiment", "", "training, s", "success", "95% interval", ""]))


def _measure(experiment: Experiment, seed: int, folder: Path) -> dict[str, object]:
    flags = f"{experiment.train} --seed {seed}"
    seconds = commands.train(experiment.project, flags, folder)
    rows = read_rows(folder / "progress.csv")
    curve = [{key: row[key] for key in _CURVE_KEYS if key in row} for row in rows[:: -(len(rows) // 20 or 1)][::-1]]
    return {
        "train": f"python -m {experiment.project}.train {flags}",
        "evaluate": f"python -m {experiment.project}.evaluate {experiment.evaluate}",
        "commit": git_commit(),
        "hardware": commands.hardware(),
        "training_s": seconds,
        "training_steps": rows[-1]["global_step"],
        "training_curve": [" ".join(f"{key} {value:g}" for key, value in point.items()) for point in curve],
        "evaluation": commands.evaluate(experiment.project, experiment.evaluate, folder),
    }


if __name__ == "__main__":
    with cli.reporting_errors():
        tyro.cli(reproduce)
