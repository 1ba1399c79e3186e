"""The first few episodes side by side, moving and still."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from tactile_explorer.evaluation.pictures import SIDE_PX, EpisodePictures
from tactile_explorer.task.grid import Probes

_COLUMNS, _TILES, _CAPTION_PX = 4, 8, 38
_MOST_FRAMES = 150


def write_touch_maps(path: Path, pictures: EpisodePictures) -> None:
    episodes = pictures.episodes
    _sheet(pictures, episodes.ends[np.arange(min(_TILES, len(episodes.cut)))], episodes.actions.max()).save(path)


def write_gif(path: Path, pictures: EpisodePictures) -> None:
    episodes = pictures.episodes
    rows = np.arange(min(_TILES, len(episodes.cut)))
    probes, longest = episodes.starts[rows], int(episodes.actions[rows].max())
    frames = [_sheet(pictures, probes, 0)]
    for step in range(longest):
        going = rows[episodes.actions[rows] > step]
        moved = probes[going]
        moved.apply(episodes.moves[going, step], episodes.touched[going, step])
        probes[going] = moved
        if step % -(-longest // _MOST_FRAMES) == 0 or step == longest - 1:
            frames.append(_sheet(pictures, probes, step + 1))
    frames[0].save(path, save_all=True, append_images=frames[1:], duration=[90] * (len(frames) - 1) + [2500], loop=0)


def _sheet(pictures: EpisodePictures, probes: Probes, step: int) -> Image.Image:
    episodes, width, height = pictures.episodes, SIDE_PX + 6, SIDE_PX + _CAPTION_PX + 6
    names, labels, predictions, actions = episodes.class_names, episodes.labels, episodes.predictions, episodes.actions
    sheet = Image.new("RGB", (width * min(_COLUMNS, len(probes)), height * -(-len(probes) // _COLUMNS)), "white")
    for row, image in enumerate(probes.images()):
        left, top = 3 + width * (row % _COLUMNS), 3 + height * (row // _COLUMNS)
        sheet.paste(pictures.draw(row, image[0], step >= actions[row]), (left, top + _CAPTION_PX))
        caption = f"part {names[labels[row]][:17]}, move {min(step, actions[row])}"
        if step >= actions[row]:
            outcome = "right" if predictions[row] == labels[row] else "WRONG"
            caption += "\nunsure" if predictions[row] < 0 else f"\nsays {names[predictions[row]][:18]}: {outcome}"
        ImageDraw.Draw(sheet).multiline_text((left, top), caption, "black", font_size=14, spacing=2)
    return sheet
