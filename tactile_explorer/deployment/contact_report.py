"""What a machine's probe felt, as a table and a picture."""

from pathlib import Path

import numpy as np
import shapely
from matplotlib.figure import Figure

from common.storage.files import write_csv
from common.storage.outputs import output_folder
from tactile_explorer.config import TaskConfig
from tactile_explorer.deployment.survey import Survey

_COLUMNS = "x_m", "y_m", "machine_x_mm", "machine_y_mm"


def write_contact_report(
    folder: str | Path,
    survey: Survey,
    task: TaskConfig,
    corner_mm: np.ndarray,
    outline: shapely.Geometry | None,
    title: str,
) -> None:
    """Write contacts.csv and contacts.png. A contact is the place of the ball's centre when it touched."""
    contacts_m = np.zeros((0, 2)) if survey.contacts_m is None else survey.contacts_m
    contacts_mm = corner_mm + 1000 * contacts_m
    figure = Figure(figsize=(7, 7.4), layout="constrained")
    axes = figure.add_subplot(xlabel="machine X, mm", ylabel="machine Y, mm", aspect="equal")
    axes.set_title(title, parse_math=False, wrap=True)
    axes.plot(*(corner_mm + 1000 * task.cell_m * np.array(survey.path)).T, color="lightsteelblue", label="probe's path")
    for index, ring in enumerate(shapely.get_rings(shapely.get_parts(outline))):
        points_mm = corner_mm + 1000 * shapely.get_coordinates(ring)
        axes.plot(*points_mm.T, color="seagreen", label=None if index else "fitted outline")
    axes.plot(*contacts_mm.T, ".", color="orangered", markersize=4, label="ball's centre at a contact")
    axes.plot(*corner_mm, "s", color="black", label="start")
    axes.update_datalim([corner_mm + 1000 * task.workspace_m])
    axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    rows = np.hstack([contacts_m.round(7), contacts_mm.round(4)]).tolist()
    with output_folder(folder) as new:
        write_csv(new / "contacts.csv", [dict(zip(_COLUMNS, row, strict=True)) for row in rows], _COLUMNS)
        figure.savefig(new / "contacts.png", dpi=130)
