"""Train and evaluate the runs behind the figures in the docs. Run it again to carry on after a stop."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tyro
from tabulate import tabulate

from benchmarks import commands
from benchmarks.commands import DATA
from benchmarks.concave_parts import write_concave_parts
from common import cli
from common.errors import UserError
from common.logs.table import read_rows


@dataclass(frozen=True)
class Experiment:
    project: str
    train: str | None
    """None for the shipped policy."""
    evaluate: str
    seeds: tuple[int, ...] = (1,)
    variations: Mapping[str, str] = field(default_factory=dict)
    """More evaluations of the same checkpoint, with these flags added."""


_POLYGONS = f"--objects {DATA}/tactile/polygons --sensor-noise 0.005"
_CONCAVE = "runs/benchmarks/concave_parts"
_REDUCED = (
    "--cell-m 0.0125 --workspace-m 0.325 --num-orientations 4 --max-ep-len 30 --buffer-size 20000 "
    "--initial-batch-ep-len 30 --first-round-epochs 2 --discriminator-epochs 1 --explorer-steps 50000 "
    "--total-timesteps 140000 --running-stat-len 300 --log-interval 2 --use-bf16 "
    "--reward-type dense_linear --use-correctness"
)
_YCB = f"--objects {DATA}/clutter/ycb"
_LARGE, _SMALL = "--table-half-extents 0.3 0.35 0.35", "--table-half-extents 0.2 0.3 0.35"
_REGION_CHANGES = {
    change: f"--region-change {change} --episodes 300" for change in ("shift", "turn", "shrink", "grow", "all")
}
_OFFICIAL = f"--robot-urdf {DATA}/so101/so101_new_calib.urdf"
_BEFORE_PPO = {"before PPO": f"--checkpoint {commands.RUN}/checkpoints/warm_start.pt"}
_SHOWN_FIGURES = ("mean_actions", "mean_steps", "mean_attempts", "calm_rate", "coverage", "grasp_rate")
_CURVE_KEYS = ("global_step", "success_rate", "episode/return", "round")

EXPERIMENTS = {
    "tactile_5_minutes": Experiment("tactile_explorer", f"{_POLYGONS} --minutes 5", "--episodes 2000"),
    "tactile_15_minutes": Experiment("tactile_explorer", f"{_POLYGONS} --minutes 15", "--episodes 2000", (1, 2, 3)),
    "tactile_concave": Experiment(
        "tactile_explorer", f"--objects {_CONCAVE} --units mm --minutes 5", "--episodes 2000"
    ),
    "tactile_paper_reduced": Experiment("tactile_explorer", f"--preset paper {_POLYGONS} {_REDUCED}", "--episodes 200"),
    "clutter_10_minutes": Experiment(
        "cluttergen", f"{_YCB} {_SMALL} --minutes 10", "--episodes 1000", (1, 2, 3), {"large table": _LARGE}
    ),
    "clutter_untrained": Experiment(
        "cluttergen", None, f"{_YCB} {_SMALL} --policy untrained --episodes 1000", variations={"large table": _LARGE}
    ),
    "clutter_shipped": Experiment(
        "cluttergen",
        None,
        f"{_YCB} --episodes 1000",
        variations={"small table": f"{_SMALL} --episodes 300"} | _REGION_CHANGES,
    ),
    "clutter_source": Experiment(
        "cluttergen",
        f"{_YCB} --physics source --total-timesteps 100000 --eval-share 1 --eval-episodes 4",
        "--episodes 200",
        variations={"rrs": "--policy rrs"},
    ),
    "clutter_paper": Experiment(
        "cluttergen",
        f"--preset paper {_YCB} --num-objects 2 --total-timesteps 25600 --running-stat-len 300 --eval-episodes 4",
        "--episodes 500",
        seeds=(123456,),
        variations={"untrained": "--policy untrained"},
    ),
    "stack_5_minutes": Experiment("stack_cube", f"{_OFFICIAL} --minutes 5", "--episodes 300", variations=_BEFORE_PPO),
    "stack_20_minutes": Experiment("stack_cube", f"{_OFFICIAL} --minutes 20", "--episodes 300", (1, 2, 3), _BEFORE_PPO),
    "stack_shipped": Experiment(
        "stack_cube",
        None,
        "--episodes 300 --no-randomize",
        variations={
            "randomized": "--randomize",
            "blank images": "--blank-images --episodes 40",
            "official model": f"{_OFFICIAL} --episodes 100",
        },
    ),
    "stack_teacher_ppo": Experiment("stack_cube", f"{_OFFICIAL} --teacher ppo", "--episodes 300"),
    "stack_teacher_none": Experiment(
        "stack_cube", f"{_OFFICIAL} --teacher none --eval-share 1 --eval-episodes 16", "--episodes 100"
    ),
}


def reproduce(
    names: tyro.conf.Positional[tuple[str, ...]] = (), seeds: tuple[int, ...] = (), out: Path = commands.OUT
) -> None:
    """Train and evaluate the runs behind the figures in the docs.

    Args:
        names: Experiments or projects. Default: all, which takes hours.
        seeds: Seeds in place of each experiment's own.
        out: Where runs go, and the results, one JSON file for each experiment.
    """
    chosen = {name: run for name, run in EXPERIMENTS.items() if not names or {name, run.project} & set(names)}
    if not chosen:
        raise UserError(f"no experiment matches; choose a project or one of {', '.join(EXPERIMENTS)}")
    rows = []
    for name, experiment in chosen.items():
        if _CONCAVE in (experiment.train or ""):
            write_concave_parts(Path(_CONCAVE))
        path = out / f"{name}.json"
        for seed in seeds or experiment.seeds:
            if f"seed {seed}" not in commands.read_results(path):
                commands.keep_result(path, f"seed {seed}", _measure(experiment, seed, out / f"{name}-seed{seed}"))
        for seed_name, result in commands.read_results(path).items():
            rows.append([name, seed_name, result.get("training_s"), *_cells(result["evaluation"])])
            rows += [["", label, None, *_cells(figures)] for label, figures in result.get("variations", {}).items()]
    print(tabulate(rows, ["experiment", "", "training, s", "success", "95% interval", ""]))


def _cells(figures: dict[str, Any]) -> list[Any]:
    means = [f"{key} {value:.3g}" for key, value in figures.items() if key in _SHOWN_FIGURES and value is not None]
    return [figures["success_rate"], "{:.3f} to {:.3f}".format(*figures["success_ci95"]), ", ".join(means)]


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
    with cli.reporting_errors():
        tyro.cli(reproduce)
