"""An evaluation as one self-contained page."""

import base64
import io
from collections.abc import Iterable
from html import escape
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from common.evaluation import Report
from tactile_explorer.evaluation.episodes import Episodes
from tactile_explorer.task.touch_map import COLOURS, touch_map

_PAGE = """<!doctype html>
<html lang="en"><head><meta charset="utf-8"><title>Touch evaluation</title><style>
body {{ font: 15px system-ui, sans-serif; margin: 2em auto; max-width: 70em; padding: 0 1em; color: #222 }}
table {{ border-collapse: collapse }} td, th {{ padding: .25em .7em; text-align: right; border-bottom: 1px solid #ddd }}
section {{ display: inline-block; vertical-align: top; margin-right: 3em; max-width: 100%; overflow-x: auto }}
td img {{ width: 180px; image-rendering: pixelated; display: block }} .wrong {{ background: #fde3dc }}
.key {{ display: inline-block; width: .9em; height: .9em; border: 1px solid #999; margin: 0 .3em 0 1em }}
</style></head><body><h1>Touch evaluation</h1>
<section><h2>Summary</h2><pre>{summary}</pre></section>
<section><h2>Is the confidence honest?</h2><img alt="Stated against real confidence" src="{calibration}"></section>
<section><h2>Confusion</h2>
<p>A row for each true part, a column for each answer.</p><table>{confusion}</table></section>
<h2>Episodes</h2><p>Failures first. {legend}</p><table>{episodes}</table>
</body></html>
"""


def write_html_report(path: Path, episodes: Episodes, report: Report, names: tuple[str, ...], maps: np.ndarray) -> None:
    legend = "".join(f'<span class="key" style="background: rgb{rgb}"></span>{name}' for name, rgb in COLOURS.items())
    page = _PAGE.format(
        summary=escape(report.text()),
        calibration=_calibration_plot(episodes.calibration),
        confusion=_confusion_table(episodes, names),
        legend=legend,
        episodes=_episode_table(episodes, report, maps),
    )
    path.write_text(page, encoding="utf-8")


def _episode_table(episodes: Episodes, report: Report, maps: np.ndarray) -> str:
    lines, images = (
        [_header(["episode", "part", "answer", "confidence", "actions", "touch map"])],
        episodes.ends.images(),
    )
    for index in np.argsort(episodes.success, kind="stable"):
        row, png = report.rows[index], io.BytesIO()
        Image.fromarray(touch_map(images[index, 0], maps[index])).save(png, "png")
        cells = [index, row["object"], row["prediction"] or "none", f"{row['confidence']:.3f}", row["actions"]]
        text = "".join(f"<td>{escape(str(cell))}</td>" for cell in cells)
        image = f'<td><img alt="Touch map" src="{_data_url(png)}"></td>'
        lines.append(f'<tr class="{"right" if row["success"] else "wrong"}">{text}{image}</tr>')
    return "\n".join(lines)


def _confusion_table(episodes: Episodes, names: tuple[str, ...]) -> str:
    # The last column, which the prediction -1 lands in, is for no answer.
    counts = np.zeros((len(names), len(names) + 1), int)
    np.add.at(counts, (episodes.scenes.objects, episodes.predictions), 1)
    lines = [_header(["", *names, "none"])]
    for part, row in enumerate(counts):
        styles = ["wrong" if count and answer != part else "" for answer, count in enumerate(row)]
        cells = "".join(f'<td class="{style}">{count or ""}</td>' for style, count in zip(styles, row, strict=True))
        lines.append(f"<tr><th>{escape(names[part])}</th>{cells}</tr>")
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
