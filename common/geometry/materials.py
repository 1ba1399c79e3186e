"""What a mesh file says about a surface's colour, transparency and finish."""

import copy
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image
from trimesh.visual.material import PBRMaterial

from common.geometry.colours import srgb_to_linear

Colour = tuple[float, float, float]
Wrap = Literal["repeat", "clamp", "mirror"]

FAINT_ALPHA = 0.1
"""Where a file blends by alpha, what is fainter than this is cut away, and the rest is drawn opaque."""


class Material(PBRMaterial):
    """A glTF material, made from an sRGB colour. Its images are decoded when their pixels are first used.

    `metallicFactor` and `roughnessFactor` are None where the file does not state them.
    """

    def __init__(
        self,
        colour: ArrayLike | None = None,
        alpha: float = 1.0,
        alpha_cutoff: float = FAINT_ALPHA,
        alpha_image: Image.Image | None = None,
        wrap: tuple[Wrap, Wrap] = ("repeat", "repeat"),
        has_vertex_tint: bool = False,
        **properties: Any,
    ) -> None:
        """The surface is there where `alpha`, times `alpha_image` or the texture's alpha, reaches `alpha_cutoff`.

        With `has_vertex_tint`, vertex colours multiply the texture. Otherwise the texture replaces them.
        """
        self.colour = None if colour is None else rgb(colour)
        super().__init__(baseColorFactor=np.append(srgb_to_linear(self.colour or (1, 1, 1)), 1.0), **properties)
        self.alpha, self.alpha_cutoff, self.alpha_image = alpha, alpha_cutoff, alpha_image
        self.wrap, self.has_vertex_tint = wrap, has_vertex_tint
        # A colour under a texture only tints it, even if the image is missing.
        self.plain_colour = None if "baseColorTexture" in properties else self.colour

    def __deepcopy__(self, memo: dict) -> Self:
        return self.copy()

    def copy(self) -> Self:
        """Share the images, since copying one would decode it."""
        twin = copy.copy(self)
        twin._data = dict(self._data)
        return twin


def rgb(colour: ArrayLike) -> Colour:
    red, green, blue = np.nan_to_num(np.asarray(colour, float)).clip(0, 1)[:3].tolist()
    return red, green, blue


def texture_tint(colour: ArrayLike | None) -> Colour | None:
    """Outside glTF, exporters write black or their default grey under a texture, and mean the texture alone."""
    return rgb(colour) if colour is not None and np.ptp(rgb(colour)) else None


def phong_roughness(shininess: float) -> float | None:
    """The roughness whose highlight is as wide as Phong's. Exporters write an exponent of 0 or 1 for "not set"."""
    return (2 / (shininess + 2)) ** 0.25 if shininess > 1 else None
