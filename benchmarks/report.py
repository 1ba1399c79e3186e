"""The report of `reproduce`: tables with intervals and learning curves, beside the published figures."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from tabulate import tabulate

from benchmarks.commands import DATA

Results = Mapping[str, Mapping[str, Any]]
"""By experiment, and then by seed."""

_SHOWN_FIGURES = ("mean_actions", "mean_steps", "mean_attempts", "calm_rate", "coverage", "grasp_rate")
_CURVES = {
    "tactile_explorer": "Training episodes are cut sooner than those of an evaluation.",
    "cluttergen": "A curriculum begins with two objects, so a curve can start high.",
    "stack_cube": "A teacher drives at the start of imitation, so a curve can start high.",
}


class Published(NamedTuple):
    who: str
    training: str
    success: float
    figures: str
    differences: str


PUBLISHED = {
    "tactile_explorer": Published(
        "TANDEM's released model",
        "7 days",
        0.98,
        "mean_actions 52.3",
        "Their figures are means over 100 training episodes, and their code counts one move more. Their discriminator "
        "is a CNN; our `fast` one also looks up the known outlines.",
    ),
    "cluttergen": Published(
        "ClutterGen",
        "",
        0.87,
        "calm_rate 0.87",
        "Their success is our `calm_rate`; ours must also hold in a fresh world. Only `clutter_source` and "
        "`clutter_paper` have their physics. Our `fast` policy is told each object's resting height and the sizes of "
        "those to come. The training of `clutter_paper` also imitates a geometric rule, as docs/papers.md lists.",
    ),
    "stack_cube": Published(
        "eai-project",
        "60M steps on a GPU",
        0.667,
        "",
        "It has another control mode and reward, and forces the gripper open. Our policy lets go by itself, the tower "
        "must stand for a second, and unless an experiment says otherwise it first imitates a scripted expert.",
    ),
}


def write_report(by_project: Mapping[str, Results], out: Path) -> str:
    """Write report.md, with an image of each project's learning curves beside it. Returns its text."""
    parts = ["# Reproduction"]
    for project, results in by_project.items():
        parts += [f"## {project}", _table(results, PUBLISHED[project])]
        parts.append(f"Against the published protocol: {PUBLISHED[project].differences}")
        parts.append(f"A run whose commands name no `{DATA}` has our built-in objects or arm, and not theirs.")
        parts.append(_commands(results))
        if _plot(results, PUBLISHED[project], out / f"{project}.png"):
            parts += [f"![Learning curves]({project}.png)", _CURVES[project]]
    text = "\n\n".join(parts) + "\n"
    (out / "report.md").write_text(text, encoding="utf-8")
    return text


def _table(results: Results, published: Published) -> str:
    rows: list[list[Any]] = [[published.who, "", published.training, published.success, "", published.figures, ""]]
    for name, seeds in results.items():
        for seed, result in seeds.items():
            training = f"{result['training_s'] / 60:.1f} minutes" if "training_s" in result else ""
            rows.append([name, seed, training, *_cells(result["evaluation"]), result["commit"]])
            rows += [["", label, "", *_cells(figures), ""] for label, figures in result.get("variations", {}).items()]
    headers = ["Experiment", "", "Training", "Success", "95% interval", "Other figures", "Commit"]
    return tabulate(rows, headers, "github", disable_numparse=True)


def _commands(results: Results) -> str:
    firsts = {name: next(iter(seeds.values())) for name, seeds in results.items() if seeds}
    return "\n".join(
        f"- {name}: " + ", then ".join(f"`{result[step]}`" for step in ("train", "evaluate") if step in result)
        for name, result in firsts.items()
    )


def _cells(figures: Mapping[str, Any]) -> list[str]:
    means = [f"{key} {value:.3g}" for key, value in figures.items() if key in _SHOWN_FIGURES and value is not None]
    return [f"{figures['success_rate']:.3f}", "{:.3f} to {:.3f}".format(*figures["success_ci95"]), ", ".join(means)]


def _plot(results: Results, published: Published, path: Path) -> bool:
    trained = {name: seeds for name, seeds in results.items() if any("training_curve" in r for r in seeds.values())}
    if not trained:
        return False
    figure = Figure(figsize=(3.6 * len(trained), 3.2), layout="constrained")
    for axes, (name, seeds) in zip(figure.subplots(1, len(trained), squeeze=False)[0], trained.items(), strict=True):
        for seed, result in seeds.items():
            lines = result.get("training_curve", [])
            points = [dict(zip(words[::2], words[1::2], strict=True)) for words in map(str.split, lines)]
            curve = [(float(p["global_step"]), float(p["success_rate"])) for p in points if "success_rate" in p]
            if curve:
                axes.plot(*zip(*curve, strict=True), label=seed)
        axes.axhline(published.success, color="grey", linestyle="--", label="published, on the original task")
        axes.set(title=name, xlabel="env steps", ylabel="success in training", ylim=(-0.02, 1.02), xlim=(0, None))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.legend(fontsize="small")
    figure.savefig(path, dpi=100)
    return True
