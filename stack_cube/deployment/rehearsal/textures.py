"""Tables and walls for the rehearsal, drawn by other means than those of training."""

import colorsys

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

SIDE = 256
TABLES = ("wood", "white", "dark", "cloth")
_WOODS = ((205, 165, 110), (160, 105, 55), (105, 65, 38), (225, 200, 155), (140, 75, 45))


def table(kind: str, rng: np.random.Generator) -> np.ndarray:
    """Bytes [SIDE, SIDE, 3]."""
    hue = rng.choice([0.08, 0.13, 0.55, 0.62, 0.75])
    colour = {
        "wood": np.array(_WOODS[rng.integers(len(_WOODS))]),
        "white": rng.uniform(215, 245) + rng.uniform(-6, 6, 3),
        "dark": rng.uniform(20, 55) + rng.uniform(-6, 6, 3),
        "cloth": 255 * np.array(colorsys.hsv_to_rgb(hue, rng.uniform(0.2, 0.7), rng.uniform(0.35, 0.85))),
    }[kind]
    image = Image.new("RGB", (SIDE, SIDE), _shade(colour, 1))
    draw, across = ImageDraw.Draw(image, "RGBA"), np.arange(0, SIDE + 1, 8)
    if kind == "wood":
        for y in rng.uniform(0, SIDE, 220):
            grain = y + 3 * np.sin(across * 2 * np.pi / SIDE + y / 20) + rng.normal(0, 0.4, len(across))
            draw.line(
                np.column_stack([across, grain]).ravel().tolist(),
                _shade(colour, rng.uniform(0.68, 1.15)),
                int(rng.integers(1, 4)),
            )
        for x, y in rng.uniform(0, SIDE, (3, 2)):
            draw.ellipse((x, y, x + 16, y + 8), _shade(colour, 0.55))
        for y in range(0, SIDE, SIDE // rng.integers(1, 5)):
            draw.line((0, y, SIDE, y), _shade(colour, 0.45))
    elif kind == "cloth":
        pitch, thread = int(rng.choice([8, 16, 32])), (*_shade(np.full(3, 255), rng.choice([0.2, 1])), 90)
        for start in range(0, SIDE, pitch):
            draw.rectangle((start, 0, start + pitch // 2 - 1, SIDE), thread)
            draw.rectangle((0, start, SIDE, start + pitch // 2 - 1), thread)
    else:
        for x, y, length in rng.uniform(0, (SIDE, SIDE, 14), (120, 3)):
            draw.line((x, y, x + length, y + rng.normal(0, 4)), (128, 128, 128, int(rng.integers(10, 70))))
    return np.asarray(image.filter(ImageFilter.GaussianBlur(0.6)).rotate(90 * int(rng.integers(2))))


def wall(rng: np.random.Generator) -> np.ndarray:
    """Shelves, books and posters, in any colours."""
    image = Image.new("RGB", (SIDE, SIDE), _shade(rng.uniform(0.85, 1, 3), rng.uniform(70, 240)))
    draw = ImageDraw.Draw(image)
    for x, y, width, height in rng.uniform(0, (SIDE, SIDE, 50, 70), (45, 4)):
        shape = draw.ellipse if rng.random() < 0.25 else draw.rectangle
        shape((x, y, x + width, y + height), _shade(rng.uniform(0.25, 1, 3), rng.uniform(40, 255)))
    return np.asarray(image)


def _shade(colour: np.ndarray, factor: float) -> tuple[int, ...]:
    return tuple(int(value) for value in np.clip(colour * factor, 0, 255))
