"""Generated textures: wood, stone, cloth, tiles and paint, which tile, and printed labels."""

import colorsys
import functools
import string
from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import fft

Generator = np.random.Generator
Pattern = Callable[[Generator, int], np.ndarray]
"""Makes an image [side, side, 3] of sRGB in 0..1."""

_LABEL_SIDE = 128


def random_texture(rng: Generator, patterns: Sequence[Pattern], side: int) -> Image.Image:
    colours = patterns[int(rng.integers(len(patterns)))](rng, side)
    return Image.fromarray((255 * colours.clip(0, 1)).astype(np.uint8))


def random_colour(rng: Generator) -> np.ndarray:
    """That of a made thing: vivid more often than not, and otherwise from black to white."""
    is_vivid = rng.random() < 0.7
    return _colour(rng, (0, 1), (0.45, 1), (0.35, 1)) if is_vivid else _colour(rng, (0, 1), (0, 0.15), (0.08, 1))


def printed_label(rng: Generator, pictures: Sequence[np.ndarray] = ()) -> Image.Image:
    """Like the print on a package: bands, ovals and words, in the `pictures`' colours, and scraps of them."""
    side, inks = _LABEL_SIDE, [*(_ink(rng, pictures) for _ in range(4)), (240, 238, 230)]
    label = Image.new("RGB", (side, side), inks[0])
    draw = ImageDraw.Draw(label)

    def ink() -> tuple[int, ...]:
        return inks[rng.integers(len(inks))]

    for _ in range(rng.integers(3) if pictures else 0):
        scrap = _recoloured_scrap(pictures[int(rng.integers(len(pictures)))], rng).resize(
            (side, int(rng.integers(40, side)))
        )
        label.paste(scrap, (0, int(rng.integers(-20, side - 40))))
    for _ in range(rng.integers(1, 5)):
        (x, y), (wide, high) = rng.uniform(0, side, 2), rng.uniform(0.04, 0.3, 2) * side
        if rng.random() < 0.5:
            draw.rectangle((0, y - high / 2, side, y + high / 2), ink())
        else:
            draw.ellipse((x - 1.3 * wide, y - high, x + 1.3 * wide, y + high), ink(), ink(), 2)
    for _ in range(rng.integers(2, 7)):
        word = _word(int(rng.integers(48)))
        word = word.resize((int(side * rng.uniform(0.4, 0.95)), int(side * rng.uniform(0.08, 0.28))))
        label.paste(ink(), (int(rng.integers(side - word.width)), int(rng.integers(side - word.height))), word)
    return label


def _ink(rng: Generator, pictures: Sequence[np.ndarray]) -> tuple[int, ...]:
    if not pictures or rng.random() < 0.3:
        return tuple(int(255 * value) for value in random_colour(rng))
    texels = rng.choice(pictures[int(rng.integers(len(pictures)))].reshape(-1, 3), 3)
    return tuple(max(texels.tolist(), key=np.ptp))


@functools.cache
def _word(seed: int) -> Image.Image:
    """A mask of random letters."""
    rng = np.random.default_rng(seed)
    text = "".join(
        rng.choice(list(string.ascii_uppercase if seed % 3 else string.ascii_lowercase), rng.integers(4, 10))
    )
    mask = Image.new("L", (320, 48))
    ImageDraw.Draw(mask).text((4, 4), text, 255, ImageFont.load_default(30), stroke_width=1)
    return mask.crop(mask.getbbox())


def _recoloured_scrap(picture: np.ndarray, rng: Generator) -> Image.Image:
    """A part of the picture, mirrored, with its hues turned so far that it is no longer that object's."""
    rows, columns = (max(round(side * rng.uniform(0.2, 0.45)), 1) for side in picture.shape[:2])
    top, left = rng.integers(len(picture) - rows + 1), rng.integers(picture.shape[1] - columns + 1)
    hsv = np.array(Image.fromarray(picture[top : top + rows, left : left + columns][:, ::-1]).convert("HSV"))
    hsv[..., 0] += np.uint8(rng.choice([-1, 1]) * rng.integers(20, 90) % 256)
    return Image.merge("HSV", [Image.fromarray(band) for band in np.moveaxis(hsv, 2, 0)]).convert("RGB")


def wood(rng: Generator, side: int) -> np.ndarray:
    planks = rng.integers(3, 9)
    plank, within = np.divmod(np.arange(side) * planks / side, 1)
    rings = _noise(rng, side, 2.6, stretch=7) * rng.uniform(3, 7) + 40 * rng.random(planks)[plank.astype(int), None]
    shade = 1 + 0.05 * np.sin(3 * rings.astype(np.float32)) + 0.04 * _noise(rng, side, 0.7, stretch=25)
    shade *= (rng.normal(1, 0.05, planks)[plank.astype(int)] - rng.uniform(0, 0.3) * (within < planks / side))[:, None]
    colour = _colour(rng, (0.04, 0.11), (0.2, 0.65), (0.1, 0.85))
    return shade[..., None] ** np.array([0.85, 1, 1.2], np.float32) * colour


def stone(rng: Generator, side: int) -> np.ndarray:
    veins = np.exp(-np.abs(_noise(rng, side, 1.7)) * rng.uniform(4, 14))
    shade = 1 + rng.uniform(-0.3, 0.2) * veins + rng.uniform(0.02, 0.2) * _noise(rng, side, rng.uniform(0.1, 0.7))
    return shade[..., None] * _colour(rng, (0, 1), (0, 0.12), (0.1, 0.9))


def cloth(rng: Generator, side: int) -> np.ndarray:
    """Plain, striped or checked, and creased."""
    stripes = (np.arange(side) * rng.integers(4, 24) / side % 1 < rng.uniform(-0.3, 0.5)).astype(np.float32)
    dye = (stripes[:, None] + rng.integers(2) * stripes)[..., None] / 2
    ground, ink = _colour(rng, (0, 1), (0, 0.5), (0.15, 0.95)), random_colour(rng)
    threads, folds = _noise(rng, side, 0.3, stretch=10), np.gradient(np.abs(_noise(rng, side, 2.2)), axis=0)
    shade = 1 + rng.uniform(0.02, 0.07) * (threads + threads.T) + rng.uniform(0, 0.2) * folds / folds.std()
    return shade[..., None] * (ground + dye * (ink - ground))


def tiles(rng: Generator, side: int) -> np.ndarray:
    count = rng.integers(2, 6)
    tile, within = np.divmod(np.arange(side) * count / side, 1)
    shade = rng.normal(1, 0.05, (count, count))[np.ix_(*[tile.astype(int)] * 2)]
    shade[np.minimum.outer(within, within) < 0.025] = rng.uniform(0.55, 1.2)
    return shade[..., None] * stone(rng, side)


def paint(rng: Generator, side: int) -> np.ndarray:
    shade = 1 + rng.uniform(0.01, 0.04) * _noise(rng, side, 0.6)
    return shade[..., None] * _colour(rng, (0, 1), (0, 0.35), (0.08, 0.95))


def _noise(rng: Generator, side: int, falloff: float, stretch: float = 1.0) -> np.ndarray:
    """Noise of unit spread whose amplitude falls as a power of frequency, drawn out along the rows by `stretch`."""
    frequencies = np.hypot(fft.fftfreq(side)[:, None], stretch * fft.rfftfreq(side)).astype(np.float32)
    frequencies[0, 0] = np.inf
    spectrum = rng.standard_normal((*frequencies.shape, 2), np.float32).view(np.complex64)[..., 0]
    noise = fft.irfft2(spectrum * frequencies**-falloff)
    return noise / noise.std()


def _colour(rng: Generator, *hsv_ranges: tuple[float, float]) -> np.ndarray:
    return np.array(colorsys.hsv_to_rgb(*(rng.uniform(*limits) for limits in hsv_ranges)), np.float32)
