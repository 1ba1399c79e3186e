"""A dataset's images with their labels drawn on, from the written files alone."""

import colorsys
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from cluttergen.config.json_files import read_json
from cluttergen.formats.datasets import bop
from common.errors import UserError

_WIDTH = 480
_AXIS_SHARE = 0.35
"""Of a model's diameter."""


def labelled_image(scene: Path, view: int, names: Mapping[int, str], diameters_mm: Mapping[int, float]) -> np.ndarray:
    """Each visible mask as a tint, with its box, its name, and its model's x, y and z in red, green and blue."""
    camera = read_json(scene / "scene_camera.json", dict[int, bop.ViewCamera]).get(view)
    original = _read_image(bop.rgb_path(scene, view)).convert("RGB")
    scale = _WIDTH / max(original.size)
    image = original.resize((max(round(original.width * scale), 1), max(round(original.height * scale), 1)))
    seen = {index: pair for index, pair in enumerate(bop.read_objects(scene).get(view, ())) if pair[1].visib_fract}
    colours = {i: tuple(round(255 * value) for value in colorsys.hsv_to_rgb(0.618 * i % 1, 0.7, 1)) for i in seen}
    for index in seen:
        mask = _read_image(scene / f"mask_visib/{view:06d}_{index:06d}.png").convert("L")
        image.paste(colours[index], mask=mask.resize(image.size, Image.Resampling.NEAREST).point(lambda v: v // 4))
    draw = ImageDraw.Draw(image)
    for index, (pose, visibility) in seen.items():
        left, top, width, height = scale * np.array(visibility.bbox_visib)
        draw.rectangle((left, top, left + abs(width) + scale, top + abs(height) + scale), outline=colours[index])
        length_mm = _AXIS_SHARE * diameters_mm.get(pose.obj_id, 0)
        ends = np.vstack([np.zeros(3), length_mm * np.reshape(pose.cam_R_m2c, (3, 3)).T]) + pose.cam_t_m2c
        if camera and (points := ends @ np.reshape(camera.cam_K, (3, 3)).T)[:, 2].min() > 0:
            origin, *tips = (scale * (points[:, :2] / points[:, 2:] + 0.5)).tolist()
            for tip, colour in zip(tips, ("red", "lime", "blue"), strict=True):
                draw.line((*origin, *tip), colour)
        name = names.get(pose.obj_id, str(pose.obj_id))[:20]
        draw.text((left + 2, top), name, "white", font_size=11, stroke_width=1, stroke_fill=0)
    return np.array(image)


def _read_image(path: Path) -> Image.Image:
    try:
        with Image.open(path) as image:
            return image.copy()
    except OSError as error:
        raise UserError(f"cannot read {path} ({error}); remove {path.parents[1]}, so that it is made again") from None
