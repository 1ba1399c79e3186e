"""The paper's comparison of touch methods, at two levels of noise. Run it again to carry on after a stop."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tyro
from matplotlib.figure import Figure
from tabulate import tabulate

from benchmarks import commands
from common.errors import reporting_errors

_NOISES = (0.001, 0.005)
_PROJECT = "tactile_explorer"


@dataclass(frozen=True)
class Method:
    flags: str
    steps: int = 0
    """Of training, once for both levels of noise."""
    training_noise: float = 0.005


METHODS = {
    "random": Method("--explorer random", 200_000),
    "not-go-back": Method("--explorer not_go_back", 200_000),
    "info-gain": Method("--explorer info_gain", 100_000),
    # As in the paper, it trains without noise.
    "edge follower": Method("--explorer edge", 200_000, training_noise=0.0),
    "edge with ICP": Method("--explorer edge --discriminator icp"),
    "PPO with ICP": Method("--discriminator icp --num-envs 128", 200_000),
    "all-in-one": Method("--explorer all_in_one --answer-loss 0", 4_000_000),
    "bayes with info-gain": Method("--explorer info_gain --discriminator bayes"),
    "ours": Method("--explorer ppo", 1_000_000),
}


def compare(
    objects: str = f"{commands.DATA}/tactile/polygons",
    episodes: int = 500,
    methods: tuple[str, ...] = tuple(METHODS),
    out: Path = commands.OUT,
) -> None:
    """Train and evaluate every method, then print the table and draw it.

    Args:
        objects: The folder of parts.
        episodes: Episodes for each method and level of noise.
        methods: The methods to run.
        out: Where the runs, tactile_comparison.json and tactile_comparison.png go.
    """
    path = out / "tactile_comparison.json"
    results = commands.measure_methods(METHODS, methods, functools.partial(_measure, objects, episodes), path)
    print(_table(results))
    _plot(results, path.with_suffix(".png"))


def _measure(objects: str, episodes: int, method: Method, folder: Path) -> dict[str, Any]:
    result: dict[str, Any] = {**commands.provenance(), "training_steps": method.steps}
    task = f'--objects "{objects}" {method.flags}'
    if method.steps:
        budget = f"--total-timesteps {method.steps} --eval-share 1 --eval-episodes 4"
        flags = f"{task} --sensor-noise {method.training_noise} {budget}"
        result |= {
            "train": f"python -m {_PROJECT}.train {flags}",
            "training_s": commands.train(_PROJECT, flags, folder),
        }
    for noise in _NOISES:
        flags = f"--episodes {episodes} --sensor-noise {noise} {'' if method.steps else task}"
        result[f"noise {noise}"] = commands.evaluate(_PROJECT, flags, folder if method.steps else None)
    return result


def _table(results: dict[str, Any]) -> str:
    rows = []
    for name, result in results.items():
        row = [name, f"{result['training_steps'] / 1e6:g}M steps" if result["training_steps"] else "none"]
        for noise in _NOISES:
            figures = result[f"noise {noise}"]
            low, high = figures["mean_actions_ci95"]
            row.append("{:.3f} ({:.3f} to {:.3f})".format(figures["success_rate"], *figures["success_ci95"]))
            row.append(f"{figures['mean_actions']:.1f} ± {(high - low) / 2:.1f}")
        rows.append(row)
    headers = [f"{figure} at {noise}" for noise in _NOISES for figure in ("Success", "Actions")]
    return tabulate(rows, ["Method", "Training", *headers], tablefmt="github")


def _plot(results: dict[str, Any], path: Path) -> None:
    figure = Figure(figsize=(9, 4), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for axes, (mean, interval) in zip(
        panels, [("success_rate", "success_ci95"), ("mean_actions", "mean_actions_ci95")], strict=True
    ):
        for offset, noise in zip((-0.15, 0.15), _NOISES, strict=True):
            means, ends = (
                np.array([result[f"noise {noise}"][key] for result in results.values()]) for key in (mean, interval)
            )
            errors = np.abs(ends.T - means)
            axes.errorbar(
                means, np.arange(len(results)) + offset, xerr=errors, fmt="o", markersize=5, label=f"noise {noise}"
            )
        axes.grid(alpha=0.3)
    panels[0].set(xlabel="success rate", xlim=(0, 1.03))
    panels[0].set_yticks(range(len(results)), list(results))
    panels[0].invert_yaxis()
    panels[0].legend(loc="lower left")
    panels[1].set_xscale("symlog", linthresh=10, linscale=0.3)
    panels[1].set(xlabel="mean actions", xlim=(-3, 2200))
    ticks = (0, 10, 30, 100, 300, 1000)
    panels[1].set_xticks(ticks, map(str, ticks))
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    with reporting_errors():
        tyro.cli(compare)
