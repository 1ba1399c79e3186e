"""The shades that a real object of some colour may have. Hues are in degrees, and shades are display values."""

import numpy as np
from matplotlib.colors import hsv_to_rgb, rgb_to_hsv

from common.geometry.colours import linear_to_srgb
from stack_cube.assets.arm_model import Colour

# People call a wide range of hues green or blue, and a narrow one orange or yellow.
_HUES_DEG, _SPREADS_DEG = (0, 30, 60, 120, 180, 240, 300, 360), (16, 12, 16, 42, 24, 35, 25, 16)
_VIVID = 0.5


def as_hsv(colour: Colour) -> tuple[float, float, float]:
    hue, saturation, value = rgb_to_hsv(linear_to_srgb(np.array(colour)).clip(0, 1))
    return 360 * hue, saturation, value


def from_hsv(hue_deg: np.ndarray, saturation: np.ndarray, value: np.ndarray) -> np.ndarray:
    return hsv_to_rgb(np.stack([hue_deg / 360 % 1, saturation.clip(0, 1), value.clip(0, 1)], -1))


def is_vivid(colour: Colour) -> bool:
    """Whether its hue tells it from greys, in any light."""
    return min(as_hsv(colour)[1:]) > _VIVID


def hue_range_deg(colour: Colour) -> tuple[float, float]:
    hue = as_hsv(colour)[0]
    spread = float(np.interp(hue, _HUES_DEG, _SPREADS_DEG))
    return hue - spread, hue + spread


def has_hue(shades: np.ndarray, colour: Colour) -> np.ndarray:
    """Whether each of `shades` [..., 3] could be taken for a vivid `colour`."""
    hsv, (lowest, highest) = rgb_to_hsv(shades.clip(0, 1)), hue_range_deg(colour)
    return ((360 * hsv[..., 0] - lowest + 8) % 360 < highest - lowest + 16) & (hsv[..., 1] > 0.3) & is_vivid(colour)


def shades_of(colour: Colour, draws: np.ndarray) -> np.ndarray:
    """[..., 3] for `draws` [..., 3] from 0 to 1, which set the hue, the saturation and the value."""
    (lowest, highest), (_, saturation, value) = hue_range_deg(colour), as_hsv(colour)
    # A dark red is still red, but a dark white is grey.
    darkest = 0.78 - 0.45 * saturation
    return from_hsv(
        lowest + (highest - lowest) * draws[..., 0],
        saturation * (0.68 + 0.55 * draws[..., 1]) + 0.04 * draws[..., 1],
        value * (darkest + (1.1 - darkest) * draws[..., 2]) + 0.08 * (1 - value) * draws[..., 2],
    )
