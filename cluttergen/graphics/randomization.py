"""Random finishes, lights and camera responses, over the range that ordinary indoor photographs have."""

import math

import numpy as np

from cluttergen.graphics.patterns import Generator, random_colour
from cluttergen.graphics.visual_mesh import VisualMesh
from common.graphics.camera import Camera, direction
from common.graphics.camera_response import CameraResponse
from common.graphics.mesh import Drawable, mipmaps_of
from common.graphics.renderer import Frame, Lamp
from common.graphics.shading import Environment

_WARM, _GREEN = np.array([1.0, 0.0, -1.3]), np.array([-0.5, 0.5, -0.5])
"""How the logarithms of red, green and blue change from daylight towards a bulb, and towards a fluorescent tube."""
_METAL_SHARE = 0.25
_WINDOWS = 4


class RandomizedObject:
    """An object in the renderer's arrays. What its files leave unsaid is drawn anew for each scene."""

    def __init__(self, visual: VisualMesh, is_unpainted: bool, largest_texture: int) -> None:
        self.is_unpainted, self._parts = is_unpainted, []
        for part in visual.parts:
            drawable = Drawable(part.vertices, part.faces, part.normals, np.empty(0)).painted(part.vertex_colours)
            if part.uv is not None:
                (image := part.image()).thumbnail((largest_texture, largest_texture))
                drawable = drawable.textured(part.uv, mipmaps_of(image))
            self._parts.append((drawable, part.metallic, part.roughness))
        self.pictures = [drawable.mipmaps[1] for drawable, _, _ in self._parts if drawable.mipmaps]

    def styled(self, rng: Generator) -> list[Drawable]:
        """Plastic from glossy to matte. With no colour of its own it takes any, or is bare metal."""
        is_metal, any_roughness = self.is_unpainted and rng.random() < _METAL_SHARE, rng.uniform(0.25, 0.65)
        colour = rng.uniform(0.55, 0.9) * np.exp(rng.uniform(-0.02, 0.06) * _WARM) if is_metal else random_colour(rng)
        return [
            (drawable.painted(colour) if self.is_unpainted else drawable)._replace(
                metallic=float(is_metal) if metallic is None else min(max(metallic, 0.0), 1.0),
                roughness=any_roughness if roughness is None else min(max(roughness, 0.0), 1.0),
            )
            for drawable, metallic, roughness in self._parts
        ]


def random_lights(camera: Camera, ground_albedo: np.ndarray, rng: Generator) -> tuple[list[Lamp], Environment]:
    """A main lamp, often a second one, and the room's light. They range from overcast to a single spotlight."""
    behind_camera = math.atan2(*-camera.camera_from_world[2, 1::-1])
    lamps = []
    for strength in [_log_uniform(rng, 0.6, 6)] + [_log_uniform(rng, 0.2, 1)] * (rng.random() < 0.5):
        # People photograph with the light behind them more often than against it.
        towards = direction(behind_camera + rng.normal(0, 1.2), math.radians(rng.uniform(15, 75)))
        colour = strength * _tint(rng, 0.13)
        lamps.append(Lamp(towards, colour, _log_uniform(rng, 1.7, 5), _log_uniform(rng, 0.002, 0.012)))
    sky = _tint(rng, 0.1)
    ground = (0.15 + 0.6 * ground_albedo) * (sky + sum(lamp.colour * lamp.towards[2] for lamp in lamps))
    places = direction(rng.uniform(0, math.tau, _WINDOWS), rng.uniform(0.1, 1.3, _WINDOWS)).T
    windows = np.column_stack([places, rng.uniform(0.01, 0.06, _WINDOWS), rng.uniform(2, 8, _WINDOWS)])
    return lamps, Environment(sky, ground, windows)


def random_response(frame: Frame, is_subject: np.ndarray, rng: Generator) -> CameraResponse:
    """A camera that exposes for the subject's pixels and balances their light, and gets both somewhat wrong."""
    chosen = is_subject[::4, ::4] if is_subject[::4, ::4].any() else np.s_[:]
    light, albedo = (values[::4, ::4][chosen].mean() for values in (frame.light, frame.surfaces.albedos))
    # Metering the light that falls on the objects keeps a black one dark and a white one bright.
    error = rng.normal(0.2, 0.42) if rng.random() < 0.88 else rng.uniform(-1.8, -0.6)
    exposure = math.exp(error) * (albedo + 0.04) / max(light, 1e-4)
    # Things outside the image shade parts of it, and lamps of different colours light them.
    unevenness = rng.uniform(0, 0.5) * (rng.normal(size=(4, 5, 1)) + 0.2 * rng.normal(size=(4, 5, 1)) * _WARM)
    vignette = rng.uniform(0, 0.3) * np.add.outer(*(np.linspace(-1, 1, knots) ** 2 for knots in (4, 5)))[..., None]
    is_soft = rng.random() < 0.1
    return CameraResponse(
        gains=exposure * _tint(rng, 0.07) * np.exp(unevenness - vignette),
        noise=_log_uniform(rng, 0.008, 0.05) * math.exp(-0.3 * error),
        saturation=rng.uniform(0.85, 1.35),
        gamma=_log_uniform(rng, 0.85, 1.2),
        contrast=rng.uniform(0, 0.8),
        blur_px=rng.uniform(0.6, 1.3) if is_soft else rng.uniform(0.4, 0.6),
        sharpening=max(rng.uniform(-0.3, 2), 0),
    )


def _tint(rng: Generator, spread: float) -> np.ndarray:
    return np.exp(spread * (rng.normal() * _WARM + 0.5 * rng.normal() * _GREEN))


def _log_uniform(rng: Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))
