"""Converting between sRGB, which URDF, MTL and PLY colours are in, and glTF's linear light."""

import numpy as np
from numpy.typing import ArrayLike


def srgb_to_linear(colour: ArrayLike) -> np.ndarray:
    """Decode channels in 0..1. Alpha is linear in both, so leave it out."""
    srgb = np.clip(colour, 0.0, 1.0)
    return np.where(srgb <= 0.04045, srgb / 12.92, ((srgb + 0.055) / 1.055) ** 2.4)


def linear_to_srgb(colour: ArrayLike) -> np.ndarray:
    """Encode channels in 0..1."""
    linear = np.clip(colour, 0.0, 1.0)
    return np.where(linear <= 0.0031308, linear * 12.92, 1.055 * linear ** (1 / 2.4) - 0.055)
