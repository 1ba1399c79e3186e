"""How much light reaches each surface: shadow maps for lamps, and ambient occlusion for the light of the room."""

import math
from typing import NamedTuple

import numpy as np

from common.graphics.camera import Camera, direction
from common.graphics.rasterizer import project, rasterize
from common.graphics.surfaces import Samples, Surfaces, dot, kernel, row_of

_SKY_LAMPS, _SKY_MAP_SIDE = 10, 256
_GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))
_COARSE = 4
"""Ambient occlusion is smooth, so it is found at every so many rows and columns."""
_JITTER = np.random.default_rng(0).normal(size=(1024, 3)).clip(-2, 2)
_JITTER[:4] = 1.2 * np.array([(1, 1, 1), (1, -1, -1), (-1, 1, -1), (-1, -1, 1)])
_SAME_SURFACE_M, _TINY = np.float32(0.004), np.float32(1e-6)


class Casters(NamedTuple):
    """What casts shadows, and a sphere round it."""

    vertices: np.ndarray
    faces: np.ndarray
    centre: np.ndarray
    radius_m: float


class ShadowMap:
    """The depths that a lamp sees from `radii` times the casters' radius away."""

    def __init__(self, casters: Casters, towards: np.ndarray, radii: float, side: int, blur: float, taps: int) -> None:
        """`blur` is the width of a penumbra, as a share of that radius."""
        self._distance_m, self._jitter, self._taps = radii * casters.radius_m, blur * casters.radius_m * _JITTER, taps
        self.position = casters.centre + self._distance_m * towards
        camera = Camera.centred(side, side, side / 2 * math.sqrt(radii**2 - 1)).aimed(self.position, casters.centre)
        self._projection, self._bias_m = camera.projection, 1.3 * self._distance_m / camera.fx
        self._map = rasterize(project(casters.vertices, self._projection), casters.faces, side, side).inverse_depth

    def irradiance(self, positions: np.ndarray, normals: np.ndarray, seed: int = 0) -> np.ndarray:
        """[N], which is about 1 on a surface that faces the lamp."""
        offsets = self._jitter @ self._projection[:, :3].T
        shadows = self._projection, self._map, self._bias_m, self._jitter, offsets, self._taps, seed
        return _irradiance(positions, normals, self.position, *shadows) * np.float32(self._distance_m**2)


class AmbientOcclusion:
    """Far lamps spread evenly overhead. Their faint shadows add up to the dark under and between objects."""

    def __init__(self, casters: Casters) -> None:
        heights = (np.arange(_SKY_LAMPS) + 0.8) / (_SKY_LAMPS + 0.5)
        self._directions = direction(_GOLDEN_ANGLE * np.arange(_SKY_LAMPS), np.arcsin(heights)).T
        self._maps = [ShadowMap(casters, towards, 30.0, _SKY_MAP_SIDE, 0.012, 1) for towards in self._directions]

    def openness(self, surfaces: Surfaces, samples: Samples, width: int, height: int) -> np.ndarray:
        """[N]: the share of the light from above that is not blocked."""
        grid = [
            np.ascontiguousarray(values[: width * height].reshape(height, width, 3)[::_COARSE, ::_COARSE])
            for values in (surfaces.positions, surfaces.normals)
        ]
        positions, normals = (values.reshape(-1, 3) for values in grid)
        received = sum(each.irradiance(positions, normals, 977 * n) for n, each in enumerate(self._maps))
        unblocked = (self._directions.astype(np.float32) @ normals.T).clip(min=0).sum(0)
        shares = np.minimum((received + 0.05) / (unblocked + 0.05), 1).reshape(grid[0].shape[:2])
        return _upsample(shares, grid[0], samples.pixels, surfaces.positions, surfaces.normals)


@kernel
def _irradiance(
    positions: np.ndarray,
    normals: np.ndarray,
    lamp: np.ndarray,
    projection: np.ndarray,
    shadow_map: np.ndarray,
    bias_m: float,
    jitter: np.ndarray,
    offsets: np.ndarray,
    taps: int,
    seed: int,
) -> np.ndarray:
    """[N]: the cosine over the squared distance to a lamp, times the share of `taps` nearby points that it reaches.

    The taps are spread along the surface, so that a wide penumbra needs no wide bias. A single one is random. `offsets`
    are their `jitter` as the lamp sees it.
    """
    out, last, m = np.zeros(len(positions), np.float32), len(shadow_map) - 0.5, projection
    for n in range(len(positions)):
        point, normal = row_of(positions, n), row_of(normals, n)
        ray = lamp[0] - point[0], lamp[1] - point[1], lamp[2] - point[2]
        facing = dot(normal, ray)
        if facing <= 0:
            continue
        across, down, forward = row_of(m, 0), row_of(m, 1), row_of(m, 2)
        x, y, z = dot(across, point) + m[0, 3], dot(down, point) + m[1, 3], dot(forward, point) + m[2, 3]
        nx, ny, nz = dot(across, normal), dot(down, normal), dot(forward, normal)
        lit, tried, first = 0, 0, 0 if taps > 1 else (((n + seed) * 2654435761) ^ (n * n >> 3)) >> 11
        # The first four surround the point. If they agree, it is outside the penumbra.
        while tried < taps and not (tried == 4 and lit & 3 == 0):
            row, tried = np.uint32((first + tried) & (len(_JITTER) - 1)), tried + 1
            lift = bias_m - dot(normal, row_of(jitter, row))
            nearness = 1 / (z + offsets[row, 2] + lift * nz)
            u, v = (x + offsets[row, 0] + lift * nx) * nearness, (y + offsets[row, 1] + lift * ny) * nearness
            is_mapped = nearness > 0 and -0.5 < u < last and -0.5 < v < last
            if not is_mapped or shadow_map[np.uint32(v + 0.5), np.uint32(u + 0.5)] <= nearness:
                lit += 1
        squared = dot(ray, ray)
        out[n] = lit * facing / (tried * squared * math.sqrt(squared))
    return out


@kernel
def _upsample(
    coarse: np.ndarray, places: np.ndarray, pixels: np.ndarray, positions: np.ndarray, normals: np.ndarray
) -> np.ndarray:
    """For each sample, the mean of the nine nearest `coarse` values whose `places` are on its own surface."""
    out = np.empty(len(pixels), np.float32)
    for n in range(len(out)):
        left = min(max(int(pixels[n, 0] / _COARSE + 0.5), 1), coarse.shape[1] - 2) - 1
        top = min(max(int(pixels[n, 1] / _COARSE + 0.5), 1), coarse.shape[0] - 2) - 1
        nx, ny, nz = normals[n, 0], normals[n, 1], normals[n, 2]
        plane = nx * positions[n, 0] + ny * positions[n, 1] + nz * positions[n, 2]
        total = weights = np.float32(0)
        for below in range(3):
            for right in range(3):
                i, j = np.uint32(top + below), np.uint32(left + right)
                height = nx * places[i, j, 0] + ny * places[i, j, 1] + nz * places[i, j, 2] - plane
                weight = max(_SAME_SURFACE_M - abs(height), _TINY)
                total, weights = total + weight * coarse[i, j], weights + weight
        out[n] = total / weights
    return out
