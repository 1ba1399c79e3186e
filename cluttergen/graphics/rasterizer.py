"""A depth buffer that gives what a ray through each pixel's centre would hit.

It works in homogeneous coordinates, so a triangle that reaches behind the camera needs no clipping.
"""

import math
from typing import NamedTuple

import numba
import numpy as np

from cluttergen.graphics.camera import Camera

_NEAR_M = 1e-4
_WIDE = 8
"""In a triangle with more columns than this, it pays to solve for the ends of each row."""

Vector = tuple[float, float, float]


class Raster(NamedTuple):
    nearness: np.ndarray
    """[rows, columns]: 1 / z, or 0 where there is nothing."""
    faces: np.ndarray
    """[rows, columns]: the nearest face, or -1."""


def project(vertices: np.ndarray, camera: Camera) -> np.ndarray:
    """[V, 3]: each vertex's column · z, row · z and z."""
    return _project(vertices, camera.projection)


def rasterize(points: np.ndarray, faces: np.ndarray, width: int, height: int, left: int = 0, top: int = 0) -> Raster:
    """Draw both sides of the faces of projected points, in a window that may reach outside the image."""
    raster = Raster(np.zeros((height, width), np.float32), np.full((height, width), -1, np.int32))
    _draw(points, faces, left, top, *raster)
    return raster


@numba.njit(forceinline=True)
def edge(points: np.ndarray, first: int, second: int) -> Vector:
    """The cross product of two points. Times (column, row, 1), it is the weight of their triangle's third corner."""
    ax, ay, az = points[first, 0], points[first, 1], points[first, 2]
    bx, by, bz = points[second, 0], points[second, 1], points[second, 2]
    return ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx


@numba.njit(cache=True)
def _project(vertices: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    points = np.empty((len(vertices), 3))
    for row in range(len(vertices)):
        x, y, z = vertices[row, 0], vertices[row, 1], vertices[row, 2]
        for axis in range(3):
            points[row, axis] = matrix[axis, 0] * x + matrix[axis, 1] * y + matrix[axis, 2] * z + matrix[axis, 3]
    return points


# Without fastmath, two faces get exactly opposite values on the edge that they share, and no pixel falls between them.
@numba.njit(cache=True, error_model="numpy")
def _draw(points: np.ndarray, faces: np.ndarray, left: int, top: int, nearness: np.ndarray, hits: np.ndarray) -> None:
    height, width = hits.shape
    for face in range(len(faces)):
        i, j, k = faces[face, 0], faces[face, 1], faces[face, 2]
        x0, x1, y0, y1 = float(left), left + width - 1.0, float(top), top + height - 1.0
        if min(points[i, 2], points[j, 2], points[k, 2]) > _NEAR_M:
            wi, wj, wk = 1 / points[i, 2], 1 / points[j, 2], 1 / points[k, 2]
            xi, xj, xk = points[i, 0] * wi, points[j, 0] * wj, points[k, 0] * wk
            yi, yj, yk = points[i, 1] * wi, points[j, 1] * wj, points[k, 1] * wk
            x0, x1 = max(x0, np.ceil(min(xi, xj, xk) - 1e-6)), min(x1, np.floor(max(xi, xj, xk) + 1e-6))
            y0, y1 = max(y0, np.ceil(min(yi, yj, yk) - 1e-6)), min(y1, np.floor(max(yi, yj, yk) + 1e-6))
        if x0 > x1 or y0 > y1 or max(points[i, 2], points[j, 2], points[k, 2]) <= _NEAR_M:
            continue
        a, b, c = edge(points, j, k), edge(points, k, i), edge(points, i, j)
        volume = a[0] * points[i, 0] + a[1] * points[i, 1] + a[2] * points[i, 2]
        if abs(volume) < 1e-12:  # It has no area, or is seen edge on.
            continue
        scale = 1 / volume
        for y in range(int(y0), int(y1) + 1):
            first, last = x0, x1
            for line in (a, b, c):
                if x1 - x0 > _WIDE and line[0] != 0:
                    crossing = -(line[1] * y + line[2]) / line[0]
                    if line[0] * scale > 0:
                        first = max(first, min(crossing, x1))
                    else:
                        last = min(last, max(crossing, x0))
            a0, b0, c0 = a[1] * y + a[2], b[1] * y + b[2], c[1] * y + c[2]
            for x in range(math.floor(first), math.ceil(last) + 1):
                u, v, w = (a[0] * x + a0) * scale, (b[0] * x + b0) * scale, (c[0] * x + c0) * scale
                if min(u, v, w) >= 0 and u + v + w > nearness[y - top, x - left]:
                    nearness[y - top, x - left], hits[y - top, x - left] = u + v + w, face
