"""The room and the box table, with generated textures that tile."""

import colorsys
from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image
from scipy import fft

from cluttergen.graphics.drawables import Drawable, mipmaps_of

Generator = np.random.Generator
Pattern = Callable[[Generator, int], np.ndarray]
"""Makes an image [side, side, 3] of sRGB in 0..1."""

_SIDES = [(axis, sign) for axis in range(3) for sign in (-1, 1)]
_FLOOR = (2, -1)


def table(low: np.ndarray, high: np.ndarray, rng: Generator) -> list[Drawable]:
    """A box between two corners."""
    top = _texture(rng, [_wood, _wood, _wood, _stone, _cloth, _paint], 512)
    return [_box(low, high, _SIDES, top, rng.uniform(0.5, 0.9), rng)]


def room(centre: np.ndarray, floor_m: float, reach_m: float, rng: Generator) -> list[Drawable]:
    """A floor, and walls and a ceiling that are farther than `reach_m` from `centre`."""
    low, high = centre - reach_m - rng.uniform(0.1, 1.5, 3), centre + reach_m + rng.uniform(0.1, 1.5, 3)
    low[2] = floor_m
    floor, walls = _texture(rng, [_wood, _tiles, _stone, _paint], 256), _texture(rng, [_paint, _paint, _tiles], 128)
    return [
        _box(low, high, [_FLOOR], floor, rng.uniform(0.7, 1.4), rng),
        _box(low, high, [side for side in _SIDES if side != _FLOOR], walls, rng.uniform(0.6, 1.2), rng),
    ]


def _box(
    low: np.ndarray,
    high: np.ndarray,
    sides: list[tuple[int, int]],
    mipmaps: list[np.ndarray],
    tile_m: float,
    rng: Generator,
) -> Drawable:
    """Some sides of a box, each given by its axis and its sign. The texture repeats every `tile_m`."""
    vertices, normals, uv, order = [], [], [], rng.permutation(2)
    for axis, sign in sides:
        along = [(axis + 1) % 3, (axis + 2) % 3]
        corners = np.tile(high if sign > 0 else low, (4, 1))
        corners[:, along] = np.where([(0, 0), (1, 0), (1, 1), (0, 1)][::sign], high[along], low[along])
        vertices.append(corners)
        normals.append(np.tile(sign * np.eye(3)[axis], (4, 1)))
        uv.append(corners[:, along][:, order] / tile_m + rng.random(2))
    faces = (4 * np.arange(len(sides))[:, None, None] + [(0, 1, 2), (0, 2, 3)]).reshape(-1, 3)
    return Drawable(np.vstack(vertices), faces, np.vstack(normals), np.pad(np.vstack(uv), [(0, 0), (0, 1)]), mipmaps)


def _texture(rng: Generator, patterns: Sequence[Pattern], side: int) -> list[np.ndarray]:
    colours = patterns[int(rng.integers(len(patterns)))](rng, side)
    return mipmaps_of(Image.fromarray((255 * colours.clip(0, 1)).astype(np.uint8)))


def _wood(rng: Generator, side: int) -> np.ndarray:
    planks = rng.integers(3, 9)
    plank, within = np.divmod(np.arange(side) * planks / side, 1)
    rings = _noise(rng, side, 2.6, stretch=7) * rng.uniform(3, 7) + 40 * rng.random(planks)[plank.astype(int), None]
    shade = 1 + 0.05 * np.sin(3 * rings.astype(np.float32)) + 0.04 * _noise(rng, side, 0.7, stretch=25)
    shade *= (rng.normal(1, 0.05, planks)[plank.astype(int)] - rng.uniform(0, 0.3) * (within < planks / side))[:, None]
    return shade[..., None] ** np.array([0.85, 1, 1.2], np.float32) * _colour(
        rng, (0.05, 0.1), (0.25, 0.62), (0.35, 0.85)
    )


def _stone(rng: Generator, side: int) -> np.ndarray:
    veins = np.exp(-np.abs(_noise(rng, side, 1.7)) * rng.uniform(4, 14))
    shade = 1 + rng.uniform(-0.3, 0.2) * veins + rng.uniform(0.02, 0.1) * _noise(rng, side, 0.6)
    return shade[..., None] * _colour(rng, (0, 1), (0, 0.12), (0.3, 0.88))


def _cloth(rng: Generator, side: int) -> np.ndarray:
    stripes = (np.arange(side) * rng.integers(4, 16) / side % 1 < rng.uniform(0.1, 0.5)).astype(np.float32)
    dye = (stripes[:, None] + rng.integers(2) * stripes)[..., None] / 2
    ground, ink = _colour(rng, (0.05, 0.2), (0, 0.15), (0.7, 0.9)), _colour(rng, (0, 1), (0.2, 0.7), (0.25, 0.7))
    threads = _noise(rng, side, 0.3, stretch=10)
    return (1 + 0.025 * (threads + threads.T))[..., None] * (ground + dye * (ink - ground))


def _tiles(rng: Generator, side: int) -> np.ndarray:
    count = rng.integers(2, 6)
    tile, within = np.divmod(np.arange(side) * count / side, 1)
    shade = rng.normal(1, 0.05, (count, count))[np.ix_(*[tile.astype(int)] * 2)]
    shade[np.minimum.outer(within, within) < 0.025] = rng.uniform(0.55, 1.2)
    return shade[..., None] * _stone(rng, side)


def _paint(rng: Generator, side: int) -> np.ndarray:
    shade = 1 + rng.uniform(0.01, 0.04) * _noise(rng, side, 0.6)
    return shade[..., None] * _colour(rng, (0, 1), (0, 0.3), (0.35, 0.9))


def _noise(rng: Generator, side: int, falloff: float, stretch: float = 1.0) -> np.ndarray:
    """Noise of unit spread whose amplitude falls as a power of frequency, drawn out along the rows by `stretch`."""
    frequencies = np.hypot(fft.fftfreq(side)[:, None], stretch * fft.rfftfreq(side)).astype(np.float32)
    frequencies[0, 0] = np.inf
    spectrum = rng.standard_normal((*frequencies.shape, 2), np.float32).view(np.complex64)[..., 0]
    noise = fft.irfft2(spectrum * frequencies**-falloff)
    return noise / noise.std()


def _colour(rng: Generator, *hsv_ranges: tuple[float, float]) -> np.ndarray:
    return np.array(colorsys.hsv_to_rgb(*(rng.uniform(*limits) for limits in hsv_ranges)), np.float32)
