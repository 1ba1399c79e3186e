"""A dataset's images with their labels drawn on, from the written files alone."""

import colorsys
import json
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

_WIDTH = 480
_AXIS_SHARE = 0.35
"""Of a model's diameter."""


def labelled_image(scene: Path, view: int, models: dict[str, dict]) -> np.ndarray:
    """Each visible mask as a tint, with its box, its name, and its model's x, y and z in red, green and blue."""
    camera, poses, infos = (
        json.loads((scene / f"scene_{name}.json").read_bytes())[str(view)] for name in ("camera", "gt", "gt_info")
    )
    with Image.open(scene / f"rgb/{view:06d}.jpg") as original:
        scale = _WIDTH / max(original.size)
        image = original.resize((max(round(original.width * scale), 1), max(round(original.height * scale), 1)))
    seen = [index for index, info in enumerate(infos) if info["px_count_visib"]]
    colours = {i: tuple(round(255 * value) for value in colorsys.hsv_to_rgb(0.618 * i % 1, 0.7, 1)) for i in seen}
    for index in seen:
        with Image.open(scene / f"mask_visib/{view:06d}_{index:06d}.png") as mask:
            image.paste(
                colours[index], mask=Image.fromarray(np.asarray(mask.resize(image.size, Image.Resampling.NEAREST)) // 4)
            )
    draw = ImageDraw.Draw(image)
    for index in seen:
        pose, (left, top, width, height) = poses[index], scale * np.array(infos[index]["bbox_visib"])
        model = models[str(pose["obj_id"])]
        draw.rectangle((left, top, left + width + scale, top + height + scale), outline=colours[index])
        ends = np.vstack([np.zeros(3), _AXIS_SHARE * model["diameter"] * np.reshape(pose["cam_R_m2c"], (3, 3)).T])
        points = (ends + pose["cam_t_m2c"]) @ np.reshape(camera["cam_K"], (3, 3)).T
        origin, *tips = (scale * (points[:, :2] / points[:, 2:] + 0.5)).tolist()
        for tip, colour in zip(tips, ("red", "lime", "blue"), strict=True) if points[:, 2].min() > 0 else ():
            draw.line((*origin, *tip), colour)
        draw.text((left + 2, top), model["name"][:20], "white", font_size=11, stroke_width=1, stroke_fill=0)
    return np.array(image)
