"""Random desks, rooms, lights and webcams."""

import functools

import numpy as np

from stack_cube.assets.shades import from_hsv, has_hue, shades_of
from stack_cube.sim.desk import clutter
from stack_cube.sim.desk.shading import Appearance
from stack_cube.task.rig import RigObjects

PRINTED, SERVO, MOUNT, FIRST_CLUTTER = range(4)
FIRST_PART = FIRST_CLUTTER + len(clutter.SHAPES)
"""The materials. The last ones are those of the object's parts, and then the target's."""

_PATTERNS, _PATTERN_SIDE = 96, 128
_USUAL_SHADE = np.array([0.5, 0.9, 0.7])
_LIT_POINT_M, _LAMP_DISTANCE_M = (0.22, 0.0, 0.05), 0.9


@functools.cache
def patterns() -> np.ndarray:
    """Repeating fields from 0 to 1: clouds, grain, rings, blotches, stripes and checks."""
    rng, frequencies = np.random.default_rng(0), np.fft.fftfreq(_PATTERN_SIDE, 1 / _PATTERN_SIDE)
    phase = np.linspace(0, 2 * np.pi, _PATTERN_SIDE, endpoint=False)
    fields = []
    for index in range(_PATTERNS):
        radius = np.hypot(frequencies[:, None] * rng.choice([1, 1, 4, 12]), frequencies) + 1
        field = np.fft.ifft2(np.fft.fft2(rng.normal(size=radius.shape)) / radius ** rng.uniform(0.8, 2.4)).real
        field = (field - field.mean()) / field.std()
        waves = np.sin(rng.integers(1, 9) * phase)
        blocks = np.kron(rng.normal(size=(8, 8)), np.ones((_PATTERN_SIDE // 8,) * 2))
        kinds = [
            0.25 * field,
            0.25 * field,
            0.5 * np.sin(rng.integers(2, 12) * phase + rng.uniform(0.5, 3) * field),
            3 * (field - rng.uniform(0, 1.5)),
            4 * (waves - rng.uniform(0, 0.9)) + 0 * field,
            8 * waves * waves[:, None],
            4 * (np.maximum(waves, waves[:, None]) - 0.9),
            0.4 * blocks,
        ]
        fields.append((0.5 + kinds[index % len(kinds)]).clip(0, 1))
    return np.array(fields, np.float32)


def random_appearance(rng: np.random.Generator, objects: RigObjects, clutter_sizes: np.ndarray) -> Appearance:
    uniform, count = rng.uniform, len(clutter_sizes)

    def sometimes(share: float, *shape: int) -> np.ndarray:
        return rng.random((count, *shape)) < share

    colours = _any_colour(rng, (count, FIRST_PART), objects)
    colours[:, SERVO] = uniform(0.02, 0.22, (count, 1))
    _disguise(colours[:, FIRST_CLUTTER : FIRST_CLUTTER + clutter.LOOK_ALIKES], clutter_sizes, objects, rng)
    for model in objects.both:
        draws = rng.random((count, 1, 3))
        colours = np.concatenate([colours, *(shades_of(colour, draws) for colour, _ in model.visuals)], 1)
    colours[:, MOUNT] = np.where(sometimes(0.6, 1), colours[:, PRINTED], colours[:, MOUNT])
    variation = uniform(0, 0.12, (*colours.shape[:2], 1)) * sometimes(0.5, 1, 1)
    variation[:, FIRST_CLUTTER:] *= 0.25

    shares = rng.dirichlet([3, 3, 1, 1], count) * uniform(0.9, 1.45, (count, 1))
    shadow, gloss = uniform(0.2, 1.4, count).clip(0, 1) * sometimes(0.85), uniform(0, 0.55, count) ** 2
    fill = shares[:, 2:3] * _from_above(rng, count, 0)
    light = np.column_stack([0.06 + shares[:, 0], shares[:, 1], shadow, gloss, fill, shares[:, 3]])
    edges = uniform((-0.5, 0.36, -0.8, 0.16), (-0.04, 0.9, -0.16, 0.8), (count, 4))

    turns, repeats = uniform(0, 2 * np.pi, (count, 2, 2)), np.exp(uniform(0, 2.7, (count, 2, 2)))
    turns = np.where(sometimes(0.4, 2, 1), np.pi / 2 * rng.integers(4, size=turns.shape), turns)
    cosine, sine, shifts = repeats * np.cos(turns), repeats * np.sin(turns), rng.random((2, count, 2, 2))
    layers = np.stack([rng.integers(_PATTERNS, size=turns.shape), cosine, -sine, shifts[0], sine, cosine, shifts[1]], 3)

    gains = np.exp(rng.normal(0, 0.2, (count, 2, 1)) + rng.normal(0, 0.075, (count, 2, 3)))
    ranges = (0.6, -0.08, 0.75, -0.4, -0.1, 0), (1.3, 0.1, 1.2, 0.8, 0.55, 2.7)
    settings = uniform(*ranges, (count, 2, 6)).clip(0)
    settings[..., 5] **= 2
    parts = (
        np.concatenate([colours, variation], 2),
        _lamp_poses(_from_above(rng, count, 0.4)),
        light,
        edges,
        _palettes(rng, count, objects),
        layers,
        np.concatenate([gains, settings], 2),
    )
    return Appearance(*(part.astype(np.float32) for part in parts))


def plain_appearance(objects: RigObjects) -> Appearance:
    """One scene, with a grey table, a yellow arm and faultless cameras."""
    colours = [(0.1, 0.1, 0.1) if material == SERVO else (1, 0.82, 0.12) for material in range(FIRST_PART)]
    colours += [tuple(shades_of(colour, _USUAL_SHADE)) for model in objects.both for colour, _ in model.visuals]
    parts = (
        np.pad(colours, ((0, 0), (0, 1))),
        _lamp_poses(np.array([[0.36, 0.48, 0.8]]))[0],
        (0.45, 0.45, 0, 0, 0, 0, 0, 0.2),
        (-9, 9, -9, 9),
        np.full((2, 3, 3), 0.55),
        np.zeros((2, 2, 7)),
        [(1, 1, 1, 1, 0, 1, 0, 0, 0)] * 2,
    )
    return Appearance(*(np.array([part], np.float32) for part in parts))


def _any_colour(rng: np.random.Generator, shape: tuple[int, ...], objects: RigObjects) -> np.ndarray:
    """Greys from black to white, and all hues. The objects' own are the rarest."""
    grey = rng.random((2, *shape)) < 0.42
    saturation = np.where(grey, rng.uniform(0, 0.1, grey.shape), rng.uniform(0.3, 1.2, grey.shape))
    value = np.where(grey, 0.04 + 0.94 * rng.beta(0.4, 0.4, grey.shape), rng.uniform(0.35, 1.1, grey.shape))
    # The most common filaments are orange and yellow.
    hue = np.where(rng.random(grey.shape) < 0.2, rng.uniform(22, 66, grey.shape), rng.uniform(0, 360, grey.shape))
    first, second = from_hsv(hue, saturation, value)
    is_own = has_hue(first, objects.object.colour) | has_hue(first, objects.target.colour)
    first[is_own] = second[is_own]
    return first


def _disguise(colours: np.ndarray, sizes: np.ndarray, objects: RigObjects, rng: np.random.Generator) -> None:
    """Paint most look-alikes in an object's colour, but none that would then be that object.

    Such a twin gets the opposite colour or, if that is the other object's, a grey.
    """
    choices, mistakable = rng.integers(3, size=colours.shape[:2]), clutter.could_be_mistaken(sizes, objects)
    for index, model in enumerate(objects.both):
        colours[choices == index] = shades_of(model.colour, rng.random(((choices == index).sum(), 3)))
    for repaint in (lambda old: 1 - old, lambda old: old.mean(1, keepdims=True)):
        alike = np.stack([has_hue(colours, model.colour) for model in objects.both], 2)
        is_twin = (mistakable & (alike | (choices[..., None] == (0, 1)))).any(2)
        colours[is_twin], choices[is_twin] = repaint(colours[is_twin]), -1


def _palettes(rng: np.random.Generator, count: int, objects: RigObjects) -> np.ndarray:
    """A table is wood, grey or cloth, and plain or patterned. A room has any colours."""
    uniform, shape = rng.uniform, (count, 3)
    wood = from_hsv(uniform(14, 42, count), uniform(0.25, 0.75, count), uniform(0.22, 0.9, count))[:, None]
    grey = from_hsv(uniform(0, 360, count), uniform(0, 0.12, count), 0.04 + 0.94 * rng.beta(0.6, 0.6, count))[:, None]
    muted = from_hsv(uniform(0, 360, shape), uniform(0.05, 0.5, shape), uniform(0.12, 0.9, shape))
    cloth = np.where(rng.random((*shape, 1)) < 0.5, muted, _any_colour(rng, shape, objects))
    kind = rng.random((count, 1, 1))
    table = np.select([kind < 0.38, kind < 0.62, kind < 0.82], [wood, grey, cloth[:, :1]], cloth)
    contrast = uniform(-0.08, 0.45, (count, 1, 1)).clip(0)
    table = table * np.exp(contrast * (rng.normal(size=(*shape, 1)) + 0.15 * rng.normal(size=(*shape, 3))))
    room = from_hsv(uniform(0, 360, shape), rng.random(shape) ** 2, uniform(0.03, 1, shape))
    return np.stack([table.clip(0, 1), room], 1)


def _from_above(rng: np.random.Generator, count: int, lowest: float) -> np.ndarray:
    height, azimuth = rng.uniform(lowest, 0.999, count), rng.uniform(0, 2 * np.pi, count)
    return np.column_stack([*(np.sqrt(1 - height**2) * [np.cos(azimuth), np.sin(azimuth)]), height])


def _lamp_poses(directions: np.ndarray) -> np.ndarray:
    right = np.cross(-directions, (0, 0, 1))
    right /= np.linalg.norm(right, axis=1, keepdims=True)
    columns = right, np.cross(-directions, right), -directions, _LIT_POINT_M + _LAMP_DISTANCE_M * directions
    return np.pad(np.stack(columns, 2), ((0, 0), (0, 1), (0, 0)))
