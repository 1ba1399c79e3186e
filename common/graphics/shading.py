"""The light that surfaces send to the camera, by glTF's metallic-roughness model."""

import math
from typing import NamedTuple

import numpy as np

from common.graphics.rasterizer import Vector
from common.graphics.surfaces import Surfaces, dot, inlined, kernel, row_of

_PLASTIC_REFLECTANCE = 0.04
_LAMP_WIDTH = 0.04
"""Added to GGX's alpha, since a real lamp is no point."""


class Environment(NamedTuple):
    """The room's light, as linear colours."""

    sky: np.ndarray
    ground: np.ndarray
    windows: np.ndarray
    """[K, 5]: bright patches that glossy surfaces mirror. Each has a direction, a solid angle and a brightness."""


@kernel
def shade(
    surfaces: Surfaces,
    eye: np.ndarray,
    lamps: np.ndarray,
    irradiance: np.ndarray,
    environment: Environment,
    openness: np.ndarray,
) -> np.ndarray:
    """[N, 3] of linear light. `lamps` [L, 6] are positions and colours, and `irradiance` [L, N] is what arrives."""
    (positions, normals, albedos, finishes), (sky, ground, windows) = surfaces, environment
    out = np.empty(positions.shape, np.float32)
    for n in range(len(out)):
        x, y, z, normal = positions[n, 0], positions[n, 1], positions[n, 2], row_of(normals, n)
        view, metallic, roughness = _unit(eye[0] - x, eye[1] - y, eye[2] - z), finishes[n, 0], finishes[n, 1]
        facing, alpha = min(max(dot(normal, view), 0.0), 1.0), roughness * roughness + _LAMP_WIDTH

        mirrored = 2 * facing * normal[0] - view[0], 2 * facing * normal[1] - view[1], 2 * facing * normal[2] - view[2]
        glow = 0.5
        for k in range(len(windows)):
            width = windows[k, 3] + alpha * alpha
            glow += windows[k, 4] * windows[k, 3] * width / (width + 1 - dot(mirrored, row_of(windows, k))) ** 2
        mirrored_sky = min(max(0.5 + mirrored[2] / (4 * alpha), 0.0), 1.0)
        # Where the sky is blocked, some of its light still arrives by way of other surfaces.
        skylight, bounce, upward = 0.12 + 0.88 * openness[n], 0.3 + 0.7 * openness[n], (1 + normal[2]) / 2
        ground_glow = bounce
        if metallic > 0:  # Metal that mirrored an even ground would look like matte paint.
            patches = math.sin(4 * mirrored[0] + 20 * y) * math.cos(5 * mirrored[1] + 20 * x)
            ground_glow *= 1 + metallic * (1 - roughness) * patches
        grazing = (1 - facing) ** 5 * (1 - roughness) ** 2

        diffuse = highlight = (0.0, 0.0, 0.0)
        for k in range(len(lamps)):
            if irradiance[k, n] > 0:
                light = _unit(lamps[k, 0] - x, lamps[k, 1] - y, lamps[k, 2] - z)
                half = light[0] + view[0], light[1] + view[1], light[2] + view[2]
                squared = dot(half, half) + 1e-3
                # GGX's distribution, with Kelemen's visibility term.
                lobe = (alpha / (1 - dot(half, normal) ** 2 / squared * (1 - alpha * alpha))) ** 2 / squared
                colour = lamps[k, 3], lamps[k, 4], lamps[k, 5]
                diffuse = _added(diffuse, irradiance[k, n], colour)
                highlight = _added(highlight, irradiance[k, n] * lobe, colour)

        for c in range(3):
            reflectance = _PLASTIC_REFLECTANCE + metallic * (albedos[n, c] - _PLASTIC_REFLECTANCE)
            ambient = sky[c] * skylight * upward + ground[c] * bounce * (1 - upward)
            reflection = sky[c] * skylight * glow * mirrored_sky + ground[c] * ground_glow * (1 - mirrored_sky)
            glossy = reflectance * highlight[c] + (reflectance + (1 - reflectance) * grazing) * reflection
            out[n, c] = (1 - metallic) * albedos[n, c] * (diffuse[c] + ambient) + glossy
    return out


@inlined
def _unit(x: float, y: float, z: float) -> Vector:
    scale = 1 / math.sqrt(x * x + y * y + z * z + 1e-12)
    return x * scale, y * scale, z * scale


@inlined
def _added(total: Vector, weight: float, colour: Vector) -> Vector:
    return total[0] + weight * colour[0], total[1] + weight * colour[1], total[2] + weight * colour[2]
