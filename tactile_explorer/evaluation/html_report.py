"""An evaluation as one self-contained page."""

import base64
import io
from collections.abc import Iterable
from html import escape
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from common.evaluation import Report
from tactile_explorer.evaluation.episodes import Episodes
from tactile_explorer.evaluation.pictures import OUTLINE_COLOURS, EpisodePictures
from tactile_explorer.task.touch_map import COLOURS

_PAGE = """<!doctype html>
<html lang="en"><head><meta charset="utf-8"><title>Touch evaluation</title><style>
body {{ font: 15px system-ui, sans-serif; margin: 2em auto; max-width: 70em; padding: 0 1em; color: #222 }}
table {{ border-collapse: collapse }} td, th {{ padding: .25em .7em; text-align: right; border-bottom: 1px solid #ddd }}
section {{ display: inline-block; vertical-align: top; margin-right: 3em; max-width: 100%; overflow-x: auto }}
td img {{ display: block }} .wrong {{ background: #fde3dc }}
.key {{ display: inline-block; width: .9em; height: .9em; border: 1px solid #999; margin: 0 .3em 0 1em }}
</style></head><body><h1>Touch evaluation</h1>
<section><h2>Summary</h2><pre>{summary}</pre></section>
<section><h2>Is the confidence honest?</h2><img alt="Stated against real confidence" src="{calibration}"></section>
<section><h2>Confusion</h2>
<p>A row for each true part, a column for each answer.</p><table>{confusion}</table></section>
<h2>Episodes</h2><p>Failures first. {legend}</p><table>{episodes}</table>
</body></html>
"""


def write_html_report(path: Path, pictures: EpisodePictures, report: Report) -> None:
    colours = COLOURS | OUTLINE_COLOURS
    legend = "".join(f'<span class="key" style="background: rgb{rgb}"></span>{name}' for name, rgb in colours.items())
    page = _PAGE.format(
        summary=escape(report.text()),
        calibration=_calibration_plot(pictures.episodes.calibration),
        confusion=_confusion_table(pictures.episodes),
        legend=legend,
        episodes=_episode_table(pictures, report),
    )
    path.write_text(page, encoding="utf-8")


def _episode_table(pictures: EpisodePictures, report: Report) -> str:
    lines = [_header(["episode", "part", "status", "answer", "confidence", "moves", "pose error, mm", "touch map"])]
    images = pictures.episodes.ends.images()
    for index in np.argsort(pictures.episodes.success, kind="stable"):
        row, png = report.rows[index], io.BytesIO()
        pictures.draw(index, images[index, 0]).save(png, "png")
        error = "" if row["pose_error_mm"] is None else f"{row['pose_error_mm']:.1f}"
        cells = [
            index,
            row["object"],
            row["status"],
            row["prediction"],
            f"{row['confidence']:.3f}",
            row["moves"],
            error,
        ]
        text = "".join(f"<td>{escape(str(cell))}</td>" for cell in cells)
        image = f'<td><img alt="Touch map" src="{_data_url(png)}"></td>'
        lines.append(f'<tr class="{"right" if row["success"] else "wrong"}">{text}{image}</tr>')
    return "\n".join(lines)


def _confusion_table(episodes: Episodes) -> str:
    names, parts = [*episodes.class_names[:-1], "none"], len(episodes.sampler.known)
    counts = np.zeros((len(names), len(names)), int)
    np.add.at(counts, (episodes.labels, episodes.predictions), 1)
    shown = [label for label in range(len(names) - 1) if label < parts or counts[label].any() or counts[:, label].any()]
    lines = [_header(["", *(names[label] for label in [*shown, -1])])]
    for label in shown:
        cells = "".join(
            f'<td class="{"wrong" if count and answer != label else ""}">{count or ""}</td>'
            for answer, count in zip([*shown, -1], counts[label, [*shown, -1]], strict=True)
        )
        lines.append(f"<tr><th>{escape(names[label])}</th>{cells}</tr>")
    return "\n".join(lines)


def _calibration_plot(calibration: np.ndarray) -> str:
    seen, stated, right = calibration[:, calibration[0] > 0]
    figure = Figure(figsize=(4.2, 3.6), layout="constrained")
    axes = figure.add_subplot(
        xlabel="stated confidence, after each move", ylabel="share of top guesses that were right"
    )
    axes.plot([0, 1], [0, 1], "--", color="grey", label="honest")
    axes.plot(stated / seen, right / seen, "o-", label="measured")
    axes.legend()
    axes.grid(alpha=0.3)
    image = io.BytesIO()
    figure.savefig(image, format="png")
    return _data_url(image)


def _header(cells: Iterable[str]) -> str:
    return "<tr>" + "".join(f"<th>{escape(cell)}</th>" for cell in cells) + "</tr>"


def _data_url(png: io.BytesIO) -> str:
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
