"""What a finger can feel of a part, and whether two parts feel alike."""

import functools

import numpy as np
import shapely

_TURNS = np.exp(1j * np.linspace(0, 2 * np.pi, 360, endpoint=False))[:, None]


class FeltOutline:
    """The outside of a part, grown by the finger's reach. Holes and narrow notches are hidden."""

    def __init__(self, outline: shapely.Geometry, reach_m: float) -> None:
        grown = shapely.get_parts(outline.buffer(reach_m))
        self.shape = shapely.union_all(shapely.polygons(shapely.get_exterior_ring(grown)))
        self.middle = complex(*shapely.get_coordinates(self.shape.centroid)[0])

    def border(self, count: int) -> np.ndarray:
        """[count, 2]: evenly spaced points, in order round it."""
        shares = np.linspace(0, 1, count, endpoint=False)
        return shapely.get_coordinates(shapely.line_interpolate_point(self.shape.boundary, shares, normalized=True))

    def resembles(self, other: "FeltOutline", tolerance_m: float) -> bool:
        """Whether at some yaw, with their middles together, each lies everywhere within `tolerance_m` of the other."""
        if abs(np.abs(self._points).max() - np.abs(other._points).max()) > 2 * tolerance_m:
            return False
        turns = self._turns_onto(other, _TURNS, tolerance_m)
        return bool(len(turns) and len(other._turns_onto(self, turns.conj(), tolerance_m)))

    @functools.cached_property
    def _points(self) -> np.ndarray:
        return self.border(200) @ (1, 1j) - self.middle

    def _turns_onto(self, other: "FeltOutline", turns: np.ndarray, tolerance_m: float) -> np.ndarray:
        band = other.shape.boundary.buffer(tolerance_m, quad_segs=3)
        # A few points rule out most turns.
        for points in self._points[::25], self._points:
            turned = points * turns + other.middle
            turns = turns[shapely.contains_xy(band, turned.real, turned.imag).all(1)]
        return turns
