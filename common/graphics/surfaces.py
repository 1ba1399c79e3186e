"""From a raster to samples of the surfaces that it shows: their positions, normals, colours and finishes."""

import math
from typing import NamedTuple

import numba
import numpy as np

from common.geometry.colours import srgb_to_linear
from common.graphics.mesh import Mesh
from common.graphics.rasterizer import Index, Raster, Vector, edge

kernel = numba.njit(cache=True, fastmath=True, error_model="numpy")
inlined = numba.njit(fastmath=True, forceinline=True, error_model="numpy")

_LINEAR = srgb_to_linear(np.arange(256) / 255).astype(np.float32)
_CREASE_COSINE, _DEPTH_STEP = 0.8, 0.015


class Samples(NamedTuple):
    """The centre of every pixel, row by row, and then the four corners of each pixel that an edge crosses."""

    pixels: np.ndarray
    """[N, 2]: the column and the row."""
    faces: np.ndarray


class Surfaces(NamedTuple):
    """For each sample, in the world's frame. All is zero where a sample hits nothing."""

    positions: np.ndarray
    normals: np.ndarray
    """Of the side that is seen."""
    albedos: np.ndarray
    finishes: np.ndarray
    """[N, 2]: metalness and roughness."""


@kernel
def choose_samples(mesh: Mesh, raster: Raster) -> Samples:
    """The raster has a point every half pixel, from corner to corner. Only edges need more than one to be shaded."""
    (depths, hits), height, width = raster, raster.faces.shape[0] // 2, raster.faces.shape[1] // 2
    faces, normals, materials, count = mesh.faces, mesh.normals, mesh.materials, width * height
    pixels, chosen = np.empty((5 * count, 2), np.float32), np.empty(5 * count, np.int32)
    for y in range(height):
        for x in range(width):
            face, depth, is_edge = hits[2 * y + 1, 2 * x + 1], depths[2 * y + 1, 2 * x + 1], False
            pixels[y * width + x, 0], pixels[y * width + x, 1], chosen[y * width + x] = x, y, face
            for corner in range(4):
                row, column = 2 * (y + (corner >> 1)), 2 * (x + (corner & 1))
                other = hits[row, column]
                if other == face or is_edge:
                    continue
                cosine = dot(row_of(normals, faces[face, 0]), row_of(normals, faces[other, 0]))
                is_step = abs(depths[row, column] - depth) > _DEPTH_STEP * depth
                is_edge = is_step or cosine < _CREASE_COSINE or materials[face] != materials[other]
            for corner in range(4 * is_edge):
                right, below = corner & 1, corner >> 1
                pixels[count, 0], pixels[count, 1] = x + right - 0.5, y + below - 0.5
                chosen[count], count = hits[2 * (y + below), 2 * (x + right)], count + 1
    return Samples(pixels[:count], chosen[:count])


def average_samples(values: np.ndarray, samples: Samples, width: int, height: int) -> np.ndarray:
    """[rows, columns, 3] from `values` [N, 3], whose memory it uses."""
    image, extra = np.split(values, [width * height])
    columns, rows = np.ceil(samples.pixels[width * height :: 4]).astype(int).T
    edges = rows * width + columns
    image[edges] = image[edges] / 2 + sum(extra[corner::4] for corner in range(4)) / 8
    return image.reshape(height, width, 3)


@kernel
def sample_surfaces(mesh: Mesh, points: np.ndarray, samples: Samples) -> Surfaces:
    """`points` are the mesh's projected vertices."""
    (pixels, hits), a, level = samples, (0.0, 0.0, 0.0), 0
    out, finishes, b, c = np.zeros((3, len(hits), 3), np.float32), np.zeros((len(hits), 2), np.float32), a, a
    vertices, faces, normals, paints, materials, material_finishes, textures, texels = mesh
    for n in range(len(hits)):
        if hits[n] < 0:
            continue
        face = np.uint32(hits[n])
        i, j, k = np.uint32(faces[face, 0]), np.uint32(faces[face, 1]), np.uint32(faces[face, 2])
        is_new_face = n == 0 or hits[n] != hits[n - 1]
        if is_new_face:
            a, b, c = edge(points, j, k), edge(points, k, i), edge(points, i, j)
        x, y, material = pixels[n, 0], pixels[n, 1], np.uint32(materials[face])
        wa, wb, wc = a[0] * x + a[1] * y + a[2], b[0] * x + b[1] * y + b[2], c[0] * x + c[1] * y + c[2]
        share = 1 / (wa + wb + wc)
        weights = wa * share, wb * share, wc * share
        position, normal = _mix(vertices, i, j, k, weights), _mix(normals, i, j, k, weights)
        paint = _mix(paints, i, j, k, weights)
        # The sign of the weights tells which side of the face is seen.
        scale = (-1.0 if share > 0 else 1.0) / math.sqrt(dot(normal, normal) + 1e-12)
        for axis in range(3):
            out[0, n, axis], out[1, n, axis] = position[axis], normal[axis] * scale
        finishes[n, 0], finishes[n, 1] = material_finishes[material, 0], material_finishes[material, 1]
        if textures[material, 0, 1] == 0:
            out[2, n, 0], out[2, n, 1], out[2, n, 2] = paint
            continue
        # The mipmap is the first in which a step of one pixel, along a row or a column, crosses under two texels.
        if is_new_face or n % 8 == 0:
            step, level = 0.0, 0
            for axis in range(2):
                slopes = a[axis] * share, b[axis] * share, c[axis] * share
                change, fall = _mix(paints, i, j, k, slopes), slopes[0] + slopes[1] + slopes[2]
                across, down = change[0] - paint[0] * fall, change[1] - paint[1] * fall
                step = max(step, abs(across) * textures[material, 0, 1], abs(down) * textures[material, 0, 2])
            while step >= 2 and level < textures.shape[1] - 1:
                step, level = step / 2, level + 1
        start, width, height = textures[material, level, 0], textures[material, level, 1], textures[material, level, 2]
        s, t = (paint[0] - np.floor(paint[0])) * width - 0.5, (np.ceil(paint[1]) - paint[1]) * height - 0.5
        column, row = math.floor(s), math.floor(t)
        red = green = blue = np.float32(0)
        for corner in range(4):
            right, below = corner & 1, corner >> 1
            weight = np.float32((s - column if right else 1 - s + column) * (t - row if below else 1 - t + row))
            texel = np.uint64(start + _wrap(row + below, height) * width + _wrap(column + right, width))
            red += weight * _LINEAR[texels[texel, 0]]
            green += weight * _LINEAR[texels[texel, 1]]
            blue += weight * _LINEAR[texels[texel, 2]]
        out[2, n, 0], out[2, n, 1], out[2, n, 2] = red, green, blue
    return Surfaces(out[0], out[1], out[2], finishes)


@inlined
def row_of(values: np.ndarray, row: Index) -> Vector:
    return values[row, 0], values[row, 1], values[row, 2]


@inlined
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inlined
def _mix(values: np.ndarray, i: Index, j: Index, k: Index, weights: Vector) -> Vector:
    a, b, c = weights
    return (
        a * values[i, 0] + b * values[j, 0] + c * values[k, 0],
        a * values[i, 1] + b * values[j, 1] + c * values[k, 1],
        a * values[i, 2] + b * values[j, 2] + c * values[k, 2],
    )


@inlined
def _wrap(index: int, size: int) -> int:
    return size - 1 if index < 0 else 0 if index >= size else index
