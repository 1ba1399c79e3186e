"""Concave machine parts, and others that must not be taken for them."""

import numpy as np
import shapely
from shapely import box


def _disc(x: float, y: float, radius: float) -> shapely.Geometry:
    return shapely.Point(x, y).buffer(radius, quad_segs=6)


KNOWN = {
    "angle": box(0, 0, 100, 25) | box(0, 0, 25, 65),
    "tee": box(0, 55, 95, 80) | box(35, 0, 60, 80),
    "channel": box(0, 0, 100, 60) - box(20, 25, 80, 60),
    "cross": box(0, 30, 110, 52) | box(30, 0, 52, 82),
    "zed": box(0, 0, 55, 20) | box(35, 0, 55, 70) | box(35, 50, 95, 70),
    "spanner": (_disc(28, 28, 28) | box(28, 18, 115, 38)) - box(0, 17, 28, 39),
    "hook": box(0, 0, 18, 75) | box(0, 0, 55, 18) | box(37, 0, 55, 40),
    "clip": box(0, 0, 48, 40) - shapely.Polygon([(10, 40), (30, 12), (48, 30), (48, 40)]),
}
"""In millimetres, 60 to 120 across, with the origin in a corner."""

UNKNOWN = {
    "girder": box(0, 0, 20, 80) | box(60, 0, 80, 80) | box(0, 30, 80, 50),
    "comb": box(0, 0, 20, 95) | box(0, 75, 70, 95) | box(0, 38, 55, 56),
    "crescent": _disc(45, 45, 45) - _disc(70, 45, 35),
    "arrow": shapely.Polygon([(0, 25), (55, 25), (55, 0), (105, 37), (55, 74), (55, 49), (0, 49)]),
    "stairs": box(0, 0, 84, 28) | box(0, 0, 56, 56) | box(0, 0, 28, 84),
    "star": shapely.Polygon(
        [((55 - 30 * (k % 2)) * np.cos(k * np.pi / 5), (55 - 30 * (k % 2)) * np.sin(k * np.pi / 5)) for k in range(10)]
    ),
    "dumbbell": _disc(22, 22, 22) | _disc(90, 22, 22) | box(22, 14, 90, 30),
    "vee": shapely.LineString([(0, 70), (35, 0), (70, 70)]).buffer(11, cap_style="flat"),
}
NEAR_MISSES = {
    "angle with a longer leg": box(0, 0, 100, 25) | box(0, 0, 25, 92),
    "tee with a foot": KNOWN["tee"] | box(35, 0, 85, 20),
    "channel with a side moved": box(0, 0, 100, 25) | box(0, 0, 20, 60) | box(50, 0, 70, 60),
    "cross less an arm": box(30, 30, 110, 52) | box(30, 0, 52, 82),
}
"""Known parts with one feature changed by 25 mm or more."""


def random_polygon(rng: np.random.Generator) -> shapely.Geometry:
    """One more of the kind of the built-in parts, in millimetres."""
    sides = rng.integers(5, 9)
    angles = (np.arange(sides) + rng.uniform(-0.4, 0.4, sides)) * 2 * np.pi / sides
    return shapely.Polygon(np.column_stack([np.cos(angles), np.sin(angles)]) * rng.uniform(20, 100, (sides, 1)))


def with_a_corner_moved(polygon: shapely.Geometry, rng: np.random.Generator) -> shapely.Geometry:
    """The polygon with one corner of its convex hull 25 mm nearer to the origin, or farther if it is short."""
    corners = shapely.get_coordinates(polygon)[:-1]
    row = rng.choice(np.flatnonzero(shapely.dwithin(polygon.convex_hull.boundary, shapely.points(corners), 1e-6)))
    radius = np.linalg.norm(corners[row])
    corners[row] *= 1 + (25 if radius < 75 else -25) / radius
    return shapely.Polygon(corners)
