"""Clutter baselines and ablations, by number of objects. Run it again to carry on after a stop."""

from pathlib import Path
from typing import Any

import numpy as np
import tyro
from matplotlib.figure import Figure
from tabulate import tabulate

from benchmarks import commands
from common.errors import reporting_errors
from common.evaluation import wilson_interval

_PROJECT = "cluttergen"
_CROWDED = "--table-half-extents 0.2 0.3 0.35"
_TABULATED = (2, 4, 6, 8, 10)

METHODS = {
    "random": "--policy random",
    "rrs": "--policy rrs",
    "free_spot": "--policy free_spot",
    "untrained": "--policy untrained",
    "open loop": "--open-loop",
    "short memory": "--short-memory",
    "short memory, 2 tries": "--short-memory --max-trials 2",
    "truncated Normal": "--distribution normal",
    "ours": "--distribution beta",
}


def compare(
    objects: str = f"{commands.DATA}/clutter/ycb",
    steps: int = 40_000,
    episodes: int = 300,
    methods: tuple[str, ...] = tuple(METHODS),
    out: Path = commands.OUT,
) -> None:
    """Train and evaluate every method on the 0.4 × 0.6 m table, then print the table and draw it.

    Args:
        objects: The folder of objects.
        steps: Attempts that each learned method trains on.
        episodes: Episodes for each method.
        methods: The methods to run.
        out: Where the runs, clutter_comparison.json and clutter_comparison.png go.
    """

    def measure(flags: str, folder: Path) -> dict[str, Any]:
        result: dict[str, Any] = {**commands.provenance(), "training_steps": 0}
        task = f'--objects "{objects}" {_CROWDED} {flags}'
        if flags.startswith("--policy"):
            return result | {"evaluation": commands.evaluate(_PROJECT, f"--episodes {episodes} {task}", None)}
        task += f" --total-timesteps {steps} --eval-share 1 --eval-episodes 4"
        return result | {
            "train": f"python -m {_PROJECT}.train {task}",
            "training_steps": steps,
            "training_s": commands.train(_PROJECT, task, folder),
            "evaluation": commands.evaluate(_PROJECT, f"--episodes {episodes}", folder),
        }

    path = out / "clutter_comparison.json"
    results = commands.measure_methods(METHODS, methods, measure, path)
    print(_table(results))
    _plot(results, path.with_suffix(".png"))


def _curve(result: dict[str, Any]) -> np.ndarray:
    """[objects, 3]: the share of episodes that placed at least so many, and the ends of its interval."""
    episodes, rates = result["evaluation"]["episodes"], result["evaluation"]["placed_at_least"].values()
    return np.array([(rate, *wilson_interval(round(rate * episodes), episodes)) for rate in rates])


def _table(results: dict[str, Any]) -> str:
    rows = []
    for name, result in results.items():
        figures, steps = result["evaluation"], result["training_steps"]
        rates = [
            *(_curve(result)[count - 1] for count in _TABULATED),
            (figures["success_rate"], *figures["success_ci95"]),
        ]
        cells = ["{:.2f} ({:.2f} to {:.2f})".format(*rate) for rate in rates]
        rows.append([name, f"{steps / 1e3:g}k" if steps else "none", *cells])
    headers = ["Method", "Training attempts", *(f"{count} placed" for count in _TABULATED), "Stable"]
    return tabulate(rows, headers, tablefmt="github")


def _plot(results: dict[str, Any], path: Path) -> None:
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.add_subplot(xlabel="objects", ylabel="episodes that place at least so many", ylim=(-0.02, 1.02))
    for name, result in results.items():
        rates, low, high = _curve(result).T
        counts = np.arange(1, len(rates) + 1)
        (line,) = axes.plot(counts, rates, "o-" if result["training_steps"] else "o--", markersize=3, label=name)
        axes.fill_between(counts, low, high, color=line.get_color(), alpha=0.12, linewidth=0)
        axes.set_xticks(counts)
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right center")
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    with reporting_errors():
        tyro.cli(compare)
