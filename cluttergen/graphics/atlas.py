"""One texture for all the parts of a visual mesh, for a format that allows no more."""

import math

import numpy as np
from PIL import Image

from cluttergen.graphics.baking import MAX_TEXTURE_SIDE
from cluttergen.graphics.visual_mesh import Submesh, VisualMesh

_PADDING = 2
"""Texels round each part's, so that filtering does not mix in its neighbour's."""


def texture_atlas(visual: VisualMesh) -> tuple[Image.Image, np.ndarray]:
    """The image, and UVs within 0..1 for the vertices of all parts. A part with no texture gets its mean colour."""
    first, *others = visual.parts
    if not others and first.uv is not None and 0 <= first.uv.min() <= first.uv.max() <= 1:
        return first.image(), first.uv
    columns = math.ceil(math.sqrt(sum(part.uv is not None for part in visual.parts)))
    side = min(MAX_TEXTURE_SIDE, 2 * MAX_TEXTURE_SIDE // columns)
    cells, corners = [_cell(part, side) for part in visual.parts], {}
    left = top = bottom = width = 0
    for index in sorted(range(len(cells)), key=lambda index: -len(cells[index][0])):
        rows, wide, _ = cells[index][0].shape
        if left + wide > columns * (side + 2 * _PADDING):
            left, top = 0, bottom
        corners[index] = left, top
        left, bottom, width = left + wide, max(bottom, top + rows), max(width, left + wide)
    atlas = Image.new("RGB", (width, bottom))
    for index, (texels, _) in enumerate(cells):
        atlas.paste(Image.fromarray(texels), corners[index])
    spots = np.vstack([spots + corners[index] for index, (_, spots) in enumerate(cells)]) / atlas.size
    return atlas, spots * (1, -1) + (0, 1)


def _cell(part: Submesh, side: int) -> tuple[np.ndarray, np.ndarray]:
    """The stretch of a repeating texture that a part uses, and each vertex's column and row in it."""
    if part.uv is None:
        swatch = np.full((2 * _PADDING, 2 * _PADDING, 3), np.round(np.multiply(part.colour, 255)), np.uint8)
        return swatch, np.full((len(part.vertices), 2), float(_PADDING))
    image, spots = part.image(), part.uv.astype(float) * (1, -1)
    repeats = np.maximum(np.ptp(spots, axis=0), 1e-6)
    size = np.clip(side / repeats, 1, image.size).astype(int)
    # A texture that repeats more often than the cell has texels is down to one texel, and any stretch of it will do.
    spots *= np.minimum(size, side / repeats)
    low, high = np.floor(spots.min(0)).astype(int) - _PADDING, np.ceil(spots.max(0)).astype(int) + _PADDING
    columns, rows = (np.arange(low[axis], high[axis]) % size[axis] for axis in range(2))
    return np.asarray(image.resize(tuple(size.tolist())))[np.ix_(rows, columns)], spots - low
