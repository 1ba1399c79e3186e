"""curves.png."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from common.logs.metrics import Metrics
from common.storage.files import atomic_write

_PANELS = {
    "Success rate": {"success_rate": "training", "validation/success_rate": "validation, full task"},
    "Episode return": {"episode/return": "training"},
    "Episode length": {"episode/length": "training"},
    "Policy entropy": {"ppo/entropy": "training"},
    "Critic's explained variance": {"ppo/explained_variance": "training"},
    "Supervised loss": {"supervised/loss": "training"},
    "Steps a second": {"steps_per_s": "training"},
}


def plot_curves(rows: list[Metrics], path: Path, title: str) -> None:
    """Plot the first six of the panels that the run has figures for."""
    logged = {key for row in rows for key in row}
    panels = [(name, series) for name, series in _PANELS.items() if logged & series.keys()][:6]
    figure = Figure(figsize=(12, 6.5))
    figure.subplots_adjust(left=0.06, right=0.98, bottom=0.08, top=0.89, hspace=0.4, wspace=0.24)
    figure.suptitle(title, parse_math=False)
    for index, (name, series) in enumerate(panels):
        axes = figure.add_subplot(2, 3, index + 1, title=name, xlabel="env steps")
        for key, label in series.items():
            if points := [(row["global_step"], row[key]) for row in rows if key in row]:
                style = "o" if key.startswith("validation") or len(points) == 1 else "-"
                axes.plot(*zip(*points, strict=True), style, label=label, linewidth=1.2, markersize=5)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.set_xlim(left=0)
        axes.grid(alpha=0.3)
        if len(series) > 1:
            axes.set_ylim(-0.02, 1.02)
            axes.legend(loc="lower right")
    with atomic_write(path) as temporary:
        figure.savefig(temporary, format="png", dpi=90)
