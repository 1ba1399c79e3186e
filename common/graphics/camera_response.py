"""What a camera's lens, sensor and processing make of the light."""

import math
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageFilter

from common.geometry.colours import linear_to_srgb
from common.graphics.surfaces import kernel

_LEVELS = 4096
_READ_NOISE = np.float32(0.01)
"""The light whose shot noise equals the noise that is there in the dark."""
_LUMA = np.array([0.299, 0.587, 0.114])


class CameraResponse(NamedTuple):
    """The defaults are those of a faultless sRGB camera."""

    gains: np.ndarray = np.ones((2, 2, 3))
    """[rows, columns, 3], a coarse grid over the image: exposure, white balance and vignetting together."""
    noise: float = 0.0
    """The standard deviation of shot noise, in linear light of 1."""
    saturation: float = 1.0
    gamma: float = 1.0
    contrast: float = 0.0
    """From 0 to 1, how far the tone curve is bent into an S."""
    blur_px: float = 0.0
    sharpening: float = 0.0
    """The strength of an unsharp mask."""


def apply_camera_response(light: np.ndarray, response: CameraResponse, seed: int = 0) -> np.ndarray:
    """8-bit sRGB from linear light [rows, columns, 3]."""
    down, across = (_interpolation(*sizes) for sizes in zip(light.shape[:2], response.gains.shape, strict=False))
    gains = (down @ (across @ response.gains.astype(np.float32)).reshape(down.shape[1], -1)).reshape(light.shape)
    tones = linear_to_srgb(np.linspace(0, 1, _LEVELS)) ** response.gamma
    tones += response.contrast * (tones * tones * (3 - 2 * tones) - tones)
    # Once it is blurred or averaged, uniform noise is as good as normal noise, and it is much quicker to draw.
    noise = np.random.default_rng(seed).integers(-127, 128, light.size, np.int8)
    levels = _expose(light.ravel(), gains.ravel(), noise, np.float32(response.noise * math.sqrt(3) / 127))
    image = Image.fromarray((255 * tones).round().astype(np.uint8).take(levels).reshape(light.shape))
    saturate = response.saturation * np.eye(3) + (1 - response.saturation) * _LUMA
    image = image.convert("RGB", tuple(np.pad(saturate, [(0, 0), (0, 1)]).ravel().tolist()))
    blur = _gaussian(response.blur_px)
    weights = blur + response.sharpening * (blur - _gaussian(math.hypot(response.blur_px, 1.2)))
    return np.array(image.filter(ImageFilter.Kernel((3, 3), weights.tolist())))


def _gaussian(sigma_px: float) -> np.ndarray:
    """The nine weights of a 3 × 3 blur."""
    weights = np.exp(-0.5 * (np.arange(-1, 2) / max(sigma_px, 0.01)) ** 2)
    return np.outer(weights, weights).ravel() / weights.sum() ** 2


def _interpolation(pixels: int, knots: int) -> np.ndarray:
    """[pixels, knots]: smooth weights that sum to 1."""
    weights = np.exp(-1.5 * (np.linspace(0, knots - 1, pixels)[:, None] - np.arange(knots)) ** 2, dtype=np.float32)
    return weights / weights.sum(1, keepdims=True)


@kernel
def _expose(light: np.ndarray, gains: np.ndarray, noise: np.ndarray, strength: np.float32) -> np.ndarray:
    """The sensor's readings. Each channel clips by itself, so that an overexposed orange turns yellow."""
    levels = np.empty(len(light), np.int32)
    for n in range(len(light)):
        level = max(light[n] * gains[n], np.float32(0))
        level += strength * np.sqrt(level + _READ_NOISE) * np.float32(noise[n])
        levels[n] = min(max(level * np.float32(_LEVELS), np.float32(0)), np.float32(_LEVELS - 1))
    return levels
