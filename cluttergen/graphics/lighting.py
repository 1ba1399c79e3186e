"""A lamp that casts a sharp shadow, and the soft light of the room."""

import math
from typing import NamedTuple

import numpy as np

from cluttergen.graphics import shading
from cluttergen.graphics.camera import Camera, direction
from cluttergen.graphics.rasterizer import project, rasterize

_SKY_LAMPS, _SKY_MAP_SIDE = 12, 320
_GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))
_WARM = np.array([1.0, 0.0, -1.3])
"""How the logarithms of red, green and blue change from daylight towards a bulb."""


class Casters(NamedTuple):
    """What casts shadows, and a sphere round it."""

    vertices: np.ndarray
    faces: np.ndarray
    centre: np.ndarray
    radius_m: float


class Lamp:
    """A point that is `radii` times the casters' radius from them, with its shadow map."""

    def __init__(self, casters: Casters, towards: np.ndarray, radii: float, side: int, blur: float, taps: int) -> None:
        """`blur` is the width of a penumbra, as a share of that radius."""
        self._distance_m, self._blur_m, self._taps = radii * casters.radius_m, blur * casters.radius_m, taps
        self.position = casters.centre + self._distance_m * towards
        camera = Camera(side, side, side / 2 * math.sqrt(radii**2 - 1)).aimed(self.position, casters.centre)
        self._projection, self._bias_m = camera.projection, 1.3 * self._distance_m / camera.focal_px
        self._map = rasterize(project(casters.vertices, camera), casters.faces, side, side).nearness

    def irradiance(self, positions: np.ndarray, normals: np.ndarray, seed: int = 0) -> np.ndarray:
        """[N], which is about 1 on a surface that faces the lamp."""
        shadows = self._projection, self._map, self._bias_m, self._blur_m, self._taps, seed
        return shading.irradiance(positions, normals, self.position, *shadows) * np.float32(self._distance_m**2)


class Sky:
    """Far lamps spread evenly overhead. Their faint shadows add up to the dark under and between objects."""

    def __init__(self, casters: Casters, rng: np.random.Generator) -> None:
        turn, heights = rng.uniform(0, math.tau), (np.arange(_SKY_LAMPS) + 0.8) / (_SKY_LAMPS + 0.5)
        self._directions = direction(turn + _GOLDEN_ANGLE * np.arange(_SKY_LAMPS), np.arcsin(heights))
        self._lamps = [Lamp(casters, towards, 30.0, _SKY_MAP_SIDE, 0.012, 1) for towards in self._directions.T]

    def openness(self, surface: np.ndarray, camera: Camera, seed: int) -> np.ndarray:
        """[N]: the share of the sky's light that is not blocked. It is smooth, so a few of the pixels give it."""
        full = surface[:2].reshape(2, camera.height, camera.width, 3)
        grid = np.ascontiguousarray(full[:, :: shading.COARSE, :: shading.COARSE])
        positions, normals = grid.reshape(2, -1, 3)
        received = sum(lamp.irradiance(positions, normals, seed + 977 * n) for n, lamp in enumerate(self._lamps))
        unblocked = (self._directions.T.astype(np.float32) @ normals.T).clip(min=0).sum(0)
        shares = np.minimum((received + 0.05) / (unblocked + 0.05), 1)
        return shading.upsample(shares.reshape(grid.shape[1:3]), *full).ravel()


def photograph(
    surface: np.ndarray, is_subject: np.ndarray, camera: Camera, casters: Casters, sky: Sky, rng: np.random.Generator
) -> np.ndarray:
    """The image of `shading.surfaces` under a random lamp, exposed for the subject's pixels."""
    positions, normals, _ = surface
    # A lamp right behind the camera would hide its own shadows.
    azimuth = math.atan2(*-camera.camera_from_world[2, 1::-1]) + rng.choice([-1, 1]) * rng.uniform(0.5, 2.4)
    side = min(2 * max(camera.width, camera.height, 256), 4096) * 3 // 4
    towards = direction(azimuth, math.radians(rng.uniform(30, 70)))
    key = Lamp(casters, towards, rng.uniform(2.2, 5), side, rng.uniform(0.0015, 0.005), 24)
    direct, openness = key.irradiance(positions, normals), sky.openness(surface, camera, int(rng.integers(2**20)))
    # What surfaces reflect onto one another is taken to come from all round, and a little more from the camera's side.
    reflected = (0.3 + 0.7 * openness) * (1 + np.abs(normals @ camera.camera_from_world[2].astype(np.float32)))
    received = np.stack([direct, openness * (1 + normals[:, 2]) / 2, reflected])

    key_colour = rng.uniform(0.5, 1.5) * np.exp(rng.uniform(-0.08, 0.2) * _WARM)
    colours = np.array([key_colour, 0.6 * np.exp(rng.uniform(-0.1, 0.08) * _WARM), [0.12] * 3], np.float32)
    brightness = colours[:, 1] @ received[:, ::17]
    # Objects deep in a shelf stay a little dark, so that the room is not all white.
    metered = max(np.quantile(np.append(brightness[is_subject[::17]], 0), 0.8), 0.4 * np.quantile(brightness, 0.9))
    colours *= rng.uniform(0.75, 1.15) / metered
    light = shading.reflect(surface, received, colours, key.position, camera.position, rng.uniform(0.05, 0.25))
    return shading.develop(light.reshape(camera.height, camera.width, 3), rng.uniform(0.09, 0.14))
