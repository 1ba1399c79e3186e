"""Where on the table a policy fails."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

_OUTCOMES: dict[str, dict[str, Any]] = {
    "succeeded": {"color": "0.7", "marker": ".", "s": 25},
    "grasped, then failed": {"color": "tab:orange", "marker": "s", "s": 30},
    "never grasped": {"color": "tab:purple", "marker": "x", "s": 40},
}


def draw_failure_map(rows: Sequence[Mapping[str, Any]], path: Path) -> None:
    """Each episode's starting places, from above, with the arm's base below the image."""
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    titles = "Object", "Target", "Target, from the object"
    panels = [figure.add_subplot(1, 3, index + 1, title=title) for index, title in enumerate(titles)]
    for label, style in _OUTCOMES.items():
        chosen = [row for row in rows if _outcome(row) == label]
        red, green = (
            [(100 * row[f"{cube}_y_m"], 100 * row[f"{cube}_x_m"]) for row in chosen] for cube in ("red", "green")
        )
        apart = [(end[0] - start[0], end[1] - start[1]) for start, end in zip(red, green, strict=True)]
        for axes, points in zip(panels, (red, green, apart), strict=True):
            axes.scatter([y for y, _ in points], [x for _, x in points], label=f"{label}: {len(chosen)}", **style)
    for axes, (centre_cm, reach_cm) in zip(panels, [(23.5, 7), (23.5, 7), (0, 13)], strict=True):
        axes.set(xlim=(reach_cm, -reach_cm), ylim=(centre_cm - reach_cm, centre_cm + reach_cm), aspect=1)
        axes.set(xlabel="to the left, cm", ylabel="ahead, cm")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.savefig(path, dpi=90)


def _outcome(row: Mapping[str, Any]) -> str:
    return "succeeded" if row["success"] else "grasped, then failed" if row["grasped"] else "never grasped"
