"""Parts that are not in a set, made up so that a policy can learn to refuse them."""

import numpy as np
import shapely
from shapely import affinity

from tactile_explorer.assets.felt_outline import FeltOutline
from tactile_explorer.assets.parts import Parts, centred, mirrored, radius_m
from tactile_explorer.config import TaskConfig

_LEAST_DIFFERENCE_CELLS = 2
"""A part counts as unknown if it feels this far from every known one, somewhere on its outline."""
_TRIES_PER_PART = 20


def unknown_parts(known: Parts, task: TaskConfig, count: int, rng: np.random.Generator) -> list[shapely.Geometry]:
    """Up to `count` outlines of about the known parts' sizes. Most are near misses, made from a known part."""
    faces = [*known.outlines, *map(mirrored, known.outlines if task.flip else ())]
    felt = [FeltOutline(face, task.reach_m) for face in faces]
    makers = (_with_a_local_change, _stretched, _bars, _with_a_local_change, _stretched, _polygon)
    outlines: list[shapely.Geometry] = []
    for _ in range(_TRIES_PER_PART * count):
        outline = makers[len(outlines) % len(makers)](centred(faces[rng.integers(len(faces))]), task, rng)
        if outline.area < task.cell_m**2 or radius_m(outline := centred(outline)) > task.largest_radius_m:
            outline = centred(_polygon(centred(faces[0]), task, rng))
        feels = FeltOutline(outline, task.reach_m)
        if not any(feels.resembles(other, _LEAST_DIFFERENCE_CELLS * task.cell_m) for other in felt):
            outlines.append(outline)
        elif rng.random() < 0.1:
            makers = (*makers[1:], makers[0])  # A small part has no near miss that the finger could tell.
        if len(outlines) == count:
            break
    return outlines


def _with_a_local_change(part: shapely.Geometry, task: TaskConfig, rng: np.random.Generator) -> shapely.Geometry:
    """A lug added, or a piece cut away."""
    spot = part.boundary.interpolate(rng.random(), normalized=True)
    width, length = rng.uniform(0.15, 0.5, 2) * radius_m(part) + task.cell_m
    block = affinity.rotate(shapely.box(-width, -length, width, length), 90 * rng.integers(4) + rng.normal(0, 10))
    block = affinity.translate(block, spot.x, spot.y)
    return part | block if rng.random() < 0.5 else part - block


def _stretched(part: shapely.Geometry, task: TaskConfig, rng: np.random.Generator) -> shapely.Geometry:
    """Other proportions, and perhaps the other hand."""
    along, across = np.exp(rng.uniform(-0.45, 0.35, 2))
    return affinity.scale(part, along, across * rng.choice([-1, 1]), origin=(0, 0))


def _bars(part: shapely.Geometry, task: TaskConfig, rng: np.random.Generator) -> shapely.Geometry:
    """A bracket of a few bars, each of which begins on the one before."""
    bars, start, heading = [], np.zeros(2), 0.0
    for _ in range(rng.integers(1, 5)):
        end = start + rng.uniform(0.5, 1.5) * np.array([np.cos(heading), np.sin(heading)])
        cap = "round" if rng.random() < 0.2 else "square"
        bars.append(shapely.LineString([start, end]).buffer(rng.uniform(0.1, 0.35), cap_style=cap, quad_segs=3))
        start = end + rng.choice([0, 0, 0.5]) * (start - end)
        heading += rng.choice([-1, 1]) * (np.pi / 2 if rng.random() < 0.7 else rng.uniform(0.4, 2.2))
    return _as_large_as(shapely.union_all(bars), part, rng)


def _polygon(part: shapely.Geometry, task: TaskConfig, rng: np.random.Generator) -> shapely.Geometry:
    """From a jagged star to nearly a disc."""
    sides = rng.integers(4, 13)
    angles = (np.arange(sides) + rng.uniform(-0.4, 0.4, sides)) * 2 * np.pi / sides
    radii = rng.uniform(rng.uniform(0.2, 1), 1, (sides, 1))
    return _as_large_as(shapely.Polygon(radii * np.column_stack([np.cos(angles), np.sin(angles)])), part, rng)


def _as_large_as(shape: shapely.Geometry, part: shapely.Geometry, rng: np.random.Generator) -> shapely.Geometry:
    factor = rng.uniform(0.75, 1.15) * radius_m(part) / shapely.minimum_bounding_radius(shape)
    return affinity.scale(shape, factor, factor)
