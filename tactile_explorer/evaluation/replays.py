"""The first few episodes side by side, moving and still."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from tactile_explorer.evaluation.episodes import Episodes
from tactile_explorer.task.grid import Probes
from tactile_explorer.task.touch_map import touch_map

_COLUMNS, _TILES, _TILE_PX, _CAPTION_PX = 4, 8, 240, 38
_MOST_FRAMES = 150


def write_touch_maps(path: Path, episodes: Episodes, names: tuple[str, ...], maps: np.ndarray) -> None:
    rows = np.arange(min(_TILES, len(maps)))
    _sheet(episodes, episodes.ends[rows], episodes.actions.max(), names, maps).save(path)


def write_gif(path: Path, episodes: Episodes, names: tuple[str, ...], maps: np.ndarray) -> None:
    rows = np.arange(min(_TILES, len(maps)))
    probes, longest = episodes.starts[rows], int(episodes.actions[rows].max())
    frames = [_sheet(episodes, probes, 0, names, maps)]
    for step in range(longest):
        going = rows[episodes.actions[rows] > step]
        moved = probes[going]
        moved.apply(episodes.moves[going, step], episodes.touched[going, step])
        probes[going] = moved
        if step % -(-longest // _MOST_FRAMES) == 0 or step == longest - 1:
            frames.append(_sheet(episodes, probes, step + 1, names, maps))
    frames[0].save(path, save_all=True, append_images=frames[1:], duration=[90] * (len(frames) - 1) + [2500], loop=0)


def _sheet(episodes: Episodes, probes: Probes, step: int, names: tuple[str, ...], maps: np.ndarray) -> Image.Image:
    width, height = _TILE_PX + 6, _TILE_PX + _CAPTION_PX + 6
    sheet = Image.new("RGB", (width * min(_COLUMNS, len(probes)), height * -(-len(probes) // _COLUMNS)), "white")
    for row, image in enumerate(probes.images()):
        left, top = 3 + width * (row % _COLUMNS), 3 + height * (row // _COLUMNS)
        tile = Image.fromarray(touch_map(image[0], maps[row])).resize((_TILE_PX, _TILE_PX), Image.Resampling.NEAREST)
        sheet.paste(tile, (left, top + _CAPTION_PX))
        actions, prediction = int(episodes.actions[row]), episodes.predictions[row]
        caption = f"part {names[episodes.scenes.objects[row]][:17]}, move {min(step, actions)}"
        if step >= actions:
            answer = "no answer" if prediction < 0 else f"says {names[prediction][:18]}"
            caption += f"\n{answer}: {'right' if episodes.success[row] else 'WRONG'}"
        ImageDraw.Draw(sheet).multiline_text((left, top), caption, "black", font_size=14, spacing=2)
    return sheet
