"""A depth buffer that gives what a ray through each pixel's centre would hit.

It works in homogeneous coordinates (Olano and Greer, 1997), so a triangle that reaches behind the camera needs no
clipping. `project` and `draw` can also be called from other compiled code.
"""

from typing import NamedTuple

import numba
import numpy as np

_NEAR_M = 1e-4

Index = int | np.uint32
"""Compiled code indexes faster with an unsigned number, which it need not check for counting from the end."""
Vector = tuple[float, float, float]


class Raster(NamedTuple):
    inverse_depth: np.ndarray
    """[rows, columns]: 1 / z, or 0 where there is nothing."""
    faces: np.ndarray
    """[rows, columns]: the nearest face, or -1."""


def rasterize(points: np.ndarray, faces: np.ndarray, width: int, height: int, left: int = 0, top: int = 0) -> Raster:
    """Draw both sides of the faces of projected points, in a window that may reach outside the image."""
    raster = Raster(np.empty((height, width), np.float32), np.empty((height, width), np.int32))
    draw(points, faces, left, top, _NEAR_M, False, *raster)
    return raster


@numba.njit(cache=True, fastmath=False)
def project(vertices: np.ndarray, projection: np.ndarray) -> np.ndarray:
    """[V, 3]: each vertex's column · z, row · z and z, by a matrix [3, 4]."""
    points, m = np.empty((len(vertices), 3)), projection
    for row in range(len(vertices)):
        x, y, z = vertices[row, 0], vertices[row, 1], vertices[row, 2]
        for axis in range(3):
            points[row, axis] = m[axis, 0] * x + m[axis, 1] * y + m[axis, 2] * z + m[axis, 3]
    return points


@numba.njit(forceinline=True, fastmath=False)
def edge(points: np.ndarray, first: Index, second: Index) -> Vector:
    """The cross product of two points. Times (column, row, 1), it is the weight of their triangle's third corner."""
    ax, ay, az = points[first, 0], points[first, 1], points[first, 2]
    bx, by, bz = points[second, 0], points[second, 1], points[second, 2]
    return ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx


# Without fastmath, two faces get exactly the same crossing on the edge that they share, and no pixel falls between.
# It is stated in this file, since a function would otherwise inherit it from the first caller to be compiled.
@numba.njit(cache=True, fastmath=False, error_model="numpy")
def draw(
    points: np.ndarray,
    faces: np.ndarray,
    left: int,
    top: int,
    near_m: float,
    cull_back_faces: bool,
    inverse_depth: np.ndarray,
    hits: np.ndarray,
) -> None:
    """Fill the two arrays of a `Raster`, leaving out what is nearer than `near_m`."""
    (height, width), nearest = hits.shape, np.float32(1 / near_m)
    inverse_depth[:], hits[:] = 0, -1
    boxes = _pixel_boxes(points, left, top, width, height)
    for face in range(len(faces)):
        i, j, k = np.uint32(faces[face, 0]), np.uint32(faces[face, 1]), np.uint32(faces[face, 2])
        # Most faces of a scan cover no pixel's centre, and end here.
        x0, x1 = min(boxes[i, 0], boxes[j, 0], boxes[k, 0]), max(boxes[i, 1], boxes[j, 1], boxes[k, 1])
        y0, y1 = min(boxes[i, 2], boxes[j, 2], boxes[k, 2]), max(boxes[i, 3], boxes[j, 3], boxes[k, 3])
        if (x0 > x1) | (y0 > y1) or max(points[i, 2], points[j, 2], points[k, 2]) <= near_m:
            continue
        a = edge(points, j, k)
        volume = a[0] * points[i, 0] + a[1] * points[i, 1] + a[2] * points[i, 2]
        # The volume is negative for a face's front, and zero if it has no area or is seen edge on.
        if abs(volume) < 1e-12 or (cull_back_faces and volume > 0):
            continue
        b, c, scale = edge(points, k, i), edge(points, i, j), 1 / volume
        borders = _border(a, scale), _border(b, scale), _border(c, scale)
        across, down, base = (a[0] + b[0] + c[0]) * scale, (a[1] + b[1] + c[1]) * scale, (a[2] + b[2] + c[2]) * scale
        for y in range(y0, y1 + 1):
            first, last = float(x0), float(x1)
            for side, slope, offset in borders:
                crossing = slope * y + offset
                if side > 0:
                    first = max(first, crossing)
                elif side < 0:
                    last = min(last, crossing)
                elif crossing < 0:
                    last = -np.inf
            if first > last:
                continue
            row, start = np.uint32(y - top), down * y + base + across * left
            for column in range(np.uint32(np.ceil(first) - left), np.uint32(np.floor(last) - left + 1)):
                value, found = np.float32(start + across * column), inverse_depth[row, column]
                is_nearer = (found < value) & (value < nearest)
                inverse_depth[row, column] = value if is_nearer else found
                hits[row, column] = np.int32(face) if is_nearer else hits[row, column]


@numba.njit(forceinline=True, fastmath=False, error_model="numpy")
def _pixel_boxes(points: np.ndarray, left: int, top: int, width: int, height: int) -> np.ndarray:
    """[V, 4]: the window's first column at or after each point and its last at or before, and then such rows."""
    boxes = np.empty((len(points), 4), np.int32)
    for n in range(len(points)):
        scale, is_behind = 1 / points[n, 2], points[n, 2] <= _NEAR_M
        for axis in range(2):
            value, start, size = points[n, axis] * scale, top if axis else left, height if axis else width
            first, last = (-np.inf, np.inf) if is_behind else (np.ceil(value - 1e-6), np.floor(value + 1e-6))
            boxes[n, 2 * axis] = min(max(first, start), start + size)
            boxes[n, 2 * axis + 1] = max(min(last, start + size - 1), start - 1)
    return boxes


@numba.njit(forceinline=True, fastmath=False, error_model="numpy")
def _border(line: Vector, scale: float) -> Vector:
    """On which side of an edge its face is, and the slope and the offset that give its column in each row.

    For a level edge, the side is 0, and the two give a number that is negative in the rows outside the face.
    """
    if line[0] == 0:
        return 0.0, line[1] * np.sign(scale), line[2] * np.sign(scale)
    run = -1 / line[0]
    return line[0] * scale, line[1] * run, line[2] * run
