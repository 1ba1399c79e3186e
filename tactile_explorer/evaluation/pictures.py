"""An episode's touch map, with the found outline over the true one."""

from typing import NamedTuple

import numpy as np
import shapely
from PIL import Image, ImageDraw

from tactile_explorer.evaluation.episodes import Episodes
from tactile_explorer.task.touch_map import touch_map

SIDE_PX = 240
OUTLINE_COLOURS = {"true outline": (130, 130, 124), "found outline": (0, 150, 70)}


class EpisodePictures(NamedTuple):
    episodes: Episodes
    contact_maps: np.ndarray
    cell_m: float

    def draw(self, row: int, image: np.ndarray, finished: bool = True) -> Image.Image:
        """`image` is the grid of episode `row` at some move."""
        picture = Image.fromarray(touch_map(image, self.contact_maps[row]))
        picture = picture.resize((SIDE_PX, SIDE_PX), Image.Resampling.NEAREST)
        outlines = self.episodes.true_outline(row), self.episodes.identifications[row].outline if finished else None
        for outline, colour, width in zip(outlines, OUTLINE_COLOURS.values(), (4, 2), strict=True):
            for ring in shapely.get_rings(shapely.get_parts(outline)):
                # x runs down the picture.
                points = (shapely.get_coordinates(ring)[:, ::-1] / self.cell_m + 0.5) * SIDE_PX / len(image)
                ImageDraw.Draw(picture).line(points.ravel().tolist(), colour, width)
        return picture
