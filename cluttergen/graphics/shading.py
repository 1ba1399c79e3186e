"""The work that is done for each pixel: finding its surface, its texel, and the light that reaches it."""

import math
from typing import NamedTuple

import numba
import numpy as np

from cluttergen.graphics.rasterizer import Vector, edge
from common.geometry.colours import linear_to_srgb, srgb_to_linear

COARSE = 3
"""`upsample` takes values at every so many rows and columns."""

_LINEAR = srgb_to_linear(np.arange(256) / 255).astype(np.float32)
_JITTER = np.random.default_rng(0).normal(size=(1024, 3)).clip(-2, 2).astype(np.float32)
_JITTER[:4] = 1.2 * np.array([(1, 1, 1), (1, -1, -1), (-1, 1, -1), (-1, -1, 1)])
_SAME_SURFACE_M, _TINY = np.float32(0.004), np.float32(1e-6)
_BRIGHTEST, _KNEE = 3.0, 0.7
_LIGHT = np.linspace(0, _BRIGHTEST, 8192)
_ROLLED_OFF = np.minimum(_LIGHT, _KNEE) + (1 - _KNEE) * np.tanh(np.maximum(_LIGHT - _KNEE, 0) / (1 - _KNEE))
_TONE_CURVE = (255 * linear_to_srgb(_ROLLED_OFF)).round().astype(np.uint8)
"""From linear light to 8-bit sRGB. Above the knee, highlights roll off as a camera's do."""

_kernel = numba.njit(cache=True, fastmath=True, error_model="numpy")
_inlined = numba.njit(fastmath=True, forceinline=True)


class Mesh(NamedTuple):
    """All that is drawn, in the world's frame."""

    vertices: np.ndarray
    faces: np.ndarray
    normals: np.ndarray
    paints: np.ndarray
    """[V, 3]: a linear colour, or else u and v."""
    textures: np.ndarray
    """[F]: a row of `mipmaps`, or -1."""
    mipmaps: np.ndarray
    """[textures, levels, 3]: where a level begins in `texels`, its width and its height."""
    texels: np.ndarray
    """[N, 3] of 8-bit sRGB, with the top row first."""


@_kernel
def surfaces(mesh: Mesh, points: np.ndarray, hits: np.ndarray, columns: int) -> np.ndarray:
    """[3, N, 3]: the position, the normal of the side that is seen, and the albedo of each pixel's face."""
    out, a = np.zeros((3, len(hits), 3), np.float32), (0.0, 0.0, 0.0)
    b = c = a
    vertices, faces, normals, paints, textures, mipmaps, texels = mesh
    for n in range(len(hits)):
        if hits[n] < 0:
            continue
        i, j, k = faces[hits[n], 0], faces[hits[n], 1], faces[hits[n], 2]
        if n == 0 or hits[n] != hits[n - 1]:
            a, b, c = edge(points, j, k), edge(points, k, i), edge(points, i, j)
        y = int((n + 0.5) / columns)
        x = n - y * columns
        wa, wb, wc = a[0] * x + a[1] * y + a[2], b[0] * x + b[1] * y + b[2], c[0] * x + c[1] * y + c[2]
        total = wa + wb + wc
        weights = wa / total, wb / total, wc / total
        position, normal = _mix(vertices, i, j, k, weights), _mix(normals, i, j, k, weights)
        paint = _mix(paints, i, j, k, weights)
        # The sign of the weights tells which side of the face is seen.
        scale = (-1.0 if total > 0 else 1.0) / math.sqrt(normal[0] ** 2 + normal[1] ** 2 + normal[2] ** 2 + 1e-12)
        for axis in range(3):
            out[0, n, axis], out[1, n, axis] = position[axis], normal[axis] * scale
        texture = textures[hits[n]]
        if texture < 0:
            out[2, n, 0], out[2, n, 1], out[2, n, 2] = paint
            continue
        # The mipmap is the first in which a step of one pixel, along a row or a column, crosses under two texels.
        step = 0.0
        for axis in range(2):
            slopes = a[axis] / total, b[axis] / total, c[axis] / total
            change, fall = _mix(paints, i, j, k, slopes), slopes[0] + slopes[1] + slopes[2]
            across, down = change[0] - paint[0] * fall, change[1] - paint[1] * fall
            step = max(step, abs(across) * mipmaps[texture, 0, 1], abs(down) * mipmaps[texture, 0, 2])
        level = 0
        while step >= 2 and level < mipmaps.shape[1] - 1:
            step, level = step / 2, level + 1
        start, width, height = mipmaps[texture, level, 0], mipmaps[texture, level, 1], mipmaps[texture, level, 2]
        s, t = (paint[0] - np.floor(paint[0])) * width - 0.5, (np.ceil(paint[1]) - paint[1]) * height - 0.5
        column, row = math.floor(s), math.floor(t)
        for corner in range(4):
            right, below = corner & 1, corner >> 1
            weight = (s - column if right else 1 - s + column) * (t - row if below else 1 - t + row)
            texel = start + _wrap(row + below, height) * width + _wrap(column + right, width)
            for channel in range(3):
                out[2, n, channel] += weight * _LINEAR[texels[texel, channel]]
    return out


@_kernel
def irradiance(
    positions: np.ndarray,
    normals: np.ndarray,
    lamp: np.ndarray,
    projection: np.ndarray,
    shadow_map: np.ndarray,
    bias_m: float,
    blur_m: float,
    taps: int,
    seed: int,
) -> np.ndarray:
    """[N]: the cosine over the squared distance to a lamp, times the share of `taps` nearby points that it reaches.

    The taps are spread along the surface, so that a wide penumbra needs no wide bias. A single one is random.
    """
    out, last, m = np.zeros(len(positions), np.float32), len(shadow_map) - 0.5, projection
    for n in range(len(positions)):
        x, y, z = positions[n, 0], positions[n, 1], positions[n, 2]
        nx, ny, nz = normals[n, 0], normals[n, 1], normals[n, 2]
        dx, dy, dz = lamp[0] - x, lamp[1] - y, lamp[2] - z
        facing = nx * dx + ny * dy + nz * dz
        if facing <= 0:
            continue
        lit, tried, first = 0, 0, 0 if taps > 1 else (((n + seed) * 2654435761) ^ (n * n >> 3)) >> 11
        # The first four surround the point. If they agree, it is outside the penumbra.
        while tried < taps and not (tried == 4 and lit & 3 == 0):
            row, tried = (first + tried) & (len(_JITTER) - 1), tried + 1
            jx, jy, jz = blur_m * _JITTER[row, 0], blur_m * _JITTER[row, 1], blur_m * _JITTER[row, 2]
            lift = bias_m - (nx * jx + ny * jy + nz * jz)
            px, py, pz = x + jx + lift * nx, y + jy + lift * ny, z + jz + lift * nz
            nearness = 1 / (m[2, 0] * px + m[2, 1] * py + m[2, 2] * pz + m[2, 3])
            u = (m[0, 0] * px + m[0, 1] * py + m[0, 2] * pz + m[0, 3]) * nearness
            v = (m[1, 0] * px + m[1, 1] * py + m[1, 2] * pz + m[1, 3]) * nearness
            if nearness > 0 and -0.5 < u < last and -0.5 < v < last:
                lit += shadow_map[int(v + 0.5), int(u + 0.5)] <= nearness
            else:
                lit += 1
        squared = dx * dx + dy * dy + dz * dz
        out[n] = lit * facing / (tried * squared * math.sqrt(squared))
    return out


@_kernel
def upsample(coarse: np.ndarray, positions: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """For each pixel of `positions` [rows, columns, 3], the mean of the nine nearest values on its own surface."""
    out = np.empty((positions.shape[0], positions.shape[1]), np.float32)
    for y in range(out.shape[0]):
        top = min(max((y + 1) // COARSE, 1), coarse.shape[0] - 2)
        for x in range(out.shape[1]):
            left = min(max((x + 1) // COARSE, 1), coarse.shape[1] - 2)
            nx, ny, nz = normals[y, x, 0], normals[y, x, 1], normals[y, x, 2]
            plane = nx * positions[y, x, 0] + ny * positions[y, x, 1] + nz * positions[y, x, 2]
            total = weights = np.float32(0)
            for row in range(top - 1, top + 2):
                for column in range(left - 1, left + 2):
                    i, j = row * COARSE, column * COARSE
                    height = nx * positions[i, j, 0] + ny * positions[i, j, 1] + nz * positions[i, j, 2] - plane
                    weight = max(_SAME_SURFACE_M - abs(height), _TINY)
                    total, weights = total + weight * coarse[row, column], weights + weight
            out[y, x] = total / weights
    return out


@_kernel
def reflect(
    surface: np.ndarray, received: np.ndarray, colours: np.ndarray, lamp: np.ndarray, eye: np.ndarray, gloss: float
) -> np.ndarray:
    """[N, 3] of linear light from what is `received` [3, N] of three lights. The first, `lamp`, makes highlights."""
    out, roughness = np.empty(surface.shape[1:], np.float32), 0.03
    for n in range(len(out)):
        lx, ly, lz = lamp[0] - surface[0, n, 0], lamp[1] - surface[0, n, 1], lamp[2] - surface[0, n, 2]
        ex, ey, ez = eye[0] - surface[0, n, 0], eye[1] - surface[0, n, 1], eye[2] - surface[0, n, 2]
        ratio = math.sqrt((lx * lx + ly * ly + lz * lz) / (ex * ex + ey * ey + ez * ez))
        hx, hy, hz = lx + ratio * ex, ly + ratio * ey, lz + ratio * ez
        along = hx * surface[1, n, 0] + hy * surface[1, n, 1] + hz * surface[1, n, 2]
        # GGX's lobe, scaled to peak at `gloss`.
        highlight = gloss * (roughness / (1 - along * along / (hx * hx + hy * hy + hz * hz) * (1 - roughness))) ** 2
        for channel in range(3):
            direct = received[0, n] * colours[0, channel]
            indirect = received[1, n] * colours[1, channel] + received[2, n] * colours[2, channel]
            out[n, channel] = surface[2, n, channel] * (direct + indirect) + highlight * direct
    return out


@_kernel
def develop(light: np.ndarray, blur: float) -> np.ndarray:
    """8-bit sRGB from linear light [rows, columns, 3]. As through a lens, each neighbour adds the share `blur`."""
    out, (height, width, _) = np.empty(light.shape, np.uint8), light.shape
    for y in range(height):
        up, down = max(y - 1, 0), min(y + 1, height - 1)
        for x in range(width):
            left, right = max(x - 1, 0), min(x + 1, width - 1)
            for c in range(3):
                around = light[up, x, c] + light[down, x, c] + light[y, left, c] + light[y, right, c]
                tone = ((1 - 4 * blur) * light[y, x, c] + blur * around) * ((len(_TONE_CURVE) - 1) / _BRIGHTEST)
                out[y, x, c] = _TONE_CURVE[min(max(int(tone + 0.5), 0), len(_TONE_CURVE) - 1)]
    return out


@_inlined
def _mix(values: np.ndarray, i: int, j: int, k: int, weights: Vector) -> Vector:
    a, b, c = weights
    return (
        a * values[i, 0] + b * values[j, 0] + c * values[k, 0],
        a * values[i, 1] + b * values[j, 1] + c * values[k, 1],
        a * values[i, 2] + b * values[j, 2] + c * values[k, 2],
    )


@_inlined
def _wrap(index: int, size: int) -> int:
    return size - 1 if index < 0 else 0 if index >= size else index
