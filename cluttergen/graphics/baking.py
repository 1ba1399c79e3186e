"""Turning what a material can say into what every format can hold: opaque triangles under one repeating texture.

BOP's models, OBJ and MJCF have no wrap modes, no cut-outs and no tinting by vertex. So these go into the triangles and
the texels once, and the images, the labels, the models and the exports all agree.
"""

import itertools
import math
from dataclasses import replace

import numpy as np
import shapely
import trimesh
from PIL import Image
from scipy import ndimage

from common.geometry.materials import Wrap
from common.geometry.model import Surface

MAX_TEXTURE_SIDE = 2048

_MASK_SIDE = 512
_MAX_TILES = 400
"""A cut-out that repeats more often than this is a fine gauze, and is left whole."""
_LEAST_CUT_SHARE = 0.01
"""A scan's texture is often transparent between its islands. Cutting there would only open cracks along the seams."""
_CHART_SIDES = 6, 256


def unwrap(surface: Surface, image: Image.Image, wrap: tuple[Wrap, Wrap]) -> tuple[Surface, Image.Image]:
    """The same picture from a texture that repeats."""
    for axis, mode in enumerate(wrap):
        uv = np.asarray(surface.uv)
        if mode == "repeat" or np.abs(uv[:, axis] - 0.5).max() <= 0.501:
            continue
        if mode == "clamp":
            margin, far = 0.5 / image.size[axis], np.abs(uv).max() + 1
            bands = itertools.pairwise((-far, margin, 1 - margin, far))
            boxes = [shapely.box(*np.roll((low, -far), axis), *np.roll((high, far), axis)) for low, high in bands]
            surface = _clipped(surface, boxes)
            uv = np.asarray(surface.uv)
            uv[:, axis] = uv[:, axis].clip(margin, 1 - margin)
        # A clamped texture is mirrored too, or a mipmap would blend each edge with the opposite one.
        texels = np.asarray(image)
        image = Image.fromarray(
            np.hstack([texels, texels[:, ::-1]]) if axis == 0 else np.vstack([texels[::-1], texels])
        )
        surface = replace(surface, uv=uv / np.roll((2, 1), axis))
    return surface, image


def cut_out(surface: Surface, image: Image.Image, least_alpha: float) -> tuple[Surface, Image.Image]:
    """Remove what the RGBA image makes transparent. Returns the rest, and the image in RGB."""
    assert surface.uv is not None
    texels = np.asarray(image)
    is_clear = texels[..., 3] < 255 * least_alpha
    if not is_clear.any() or is_clear.all():
        return surface, image.convert("RGB")
    # Filtering mixes in the texels beyond an edge, whose colours were never meant to be seen.
    nearest = ndimage.distance_transform_edt(is_clear, return_distances=False, return_indices=True)
    image = Image.fromarray(texels[*nearest, :3])
    low, high = np.floor(surface.uv.min(0)), np.floor(surface.uv.max(0)) + 1
    if np.prod(high - low) > _MAX_TILES:
        return surface, image
    region, tiles = _opaque_region(~is_clear), itertools.product(*map(np.arange, low, high))
    cut = _clipped(surface, [shapely.affinity.translate(region, *tile) for tile in tiles])
    return cut if _area(cut) < (1 - _LEAST_CUT_SHARE) * _area(surface) else surface, image


def tint_by_vertex(surface: Surface, image: Image.Image) -> tuple[Surface, Image.Image | None]:
    """Multiply the texture by the vertex colours. Faces may share texels, so each gets a square of a new texture.

    A mesh with too many faces for that is so fine that its vertices can carry the product, and gets no texture.
    """
    assert surface.uv is not None and surface.colours is not None
    count = len(surface.faces)
    columns = math.ceil(math.sqrt(count))
    if (side := min(MAX_TEXTURE_SIDE // columns, _CHART_SIDES[1])) < _CHART_SIDES[0]:
        return replace(surface, uv=None, colours=surface.colours * sample(image, surface.uv)), None
    # A face takes the upper left half of its square, a texel inside the border. The rest continues its edges.
    right, down = np.meshgrid(*[((np.arange(side) - 0.5) / (side - 2)).clip(0, 1)] * 2)
    weights = np.stack([(1 - right - down).clip(0), right, down], axis=2)
    weights = (weights / weights.sum(2, keepdims=True)).astype(np.float32)
    uv, tints = (
        np.einsum("rck,fkx->frcx", weights, values[surface.faces].astype(np.float32), optimize=True)
        for values in (surface.uv, surface.colours)
    )
    squares = np.zeros((columns**2, side, side, 3), np.uint8)
    squares[:count] = np.round(255 * sample(image, uv) * tints)
    texels = squares.reshape(columns, columns, side, side, 3).swapaxes(1, 2).reshape(columns * side, -1, 3)
    origins = side * np.column_stack(np.divmod(np.arange(count), columns)[::-1])
    corners = (origins[:, None] + [(1, 1), (side - 1, 1), (1, side - 1)]).reshape(-1, 2) / len(texels)
    vertices, faces = surface.vertices[surface.faces].reshape(-1, 3), np.arange(3 * count).reshape(-1, 3)
    return Surface(vertices, faces, corners * (1, -1) + (0, 1)), Image.fromarray(texels)


def sample(image: Image.Image, uv: np.ndarray) -> np.ndarray:
    """[..., 3] in 0..1: the nearest texels of a repeating RGB image."""
    columns, rows = (np.floor(spot).astype(int) for spot in (uv[..., 0] * image.width, -uv[..., 1] * image.height))
    return np.asarray(image)[rows % image.height, columns % image.width] / np.float32(255)


def _opaque_region(is_opaque: np.ndarray) -> shapely.Geometry:
    """In UV space, within the unit square."""
    mask = np.asarray(Image.fromarray(is_opaque).convert("L").resize((_MASK_SIDE,) * 2, Image.Resampling.BOX)) > 64
    rows, columns = np.nonzero(np.diff(mask[::-1], axis=1, prepend=False, append=False))
    runs = shapely.box(columns[::2], rows[::2], columns[1::2], rows[::2] + 1)
    return shapely.transform(shapely.union_all(runs).simplify(1.0), lambda points: points / _MASK_SIDE)


def _clipped(surface: Surface, regions: list[shapely.Geometry]) -> Surface:
    """The parts of the faces whose UVs lie in the regions, cut along the regions' borders."""
    assert surface.uv is not None
    columns = [surface.vertices, surface.uv] + ([] if surface.colours is None else [surface.colours])
    corners = np.hstack(columns)[surface.faces]
    outlines = shapely.polygons(corners[..., 3:5])
    # A face that shows only a point or a line of the texture goes where its middle is.
    is_flat = shapely.area(outlines) < 1e-14
    outlines[is_flat] = shapely.points(corners[is_flat, :, 3:5].mean(1))
    tree, kept = shapely.STRtree(outlines), []
    for region in regions:
        met = np.sort(tree.query(region, "intersects"))
        shapely.prepare(region)
        is_whole = shapely.covers(region, outlines[met])
        kept.append(corners[met[is_whole]])
        crossing = met[~is_whole]
        pieces = shapely.constrained_delaunay_triangles(shapely.intersection(outlines[crossing], region))
        triangles, owners = shapely.get_parts(pieces, return_index=True)
        spots, whole = shapely.get_coordinates(triangles).reshape(-1, 4, 2)[:, :3], corners[crossing[owners]]
        weights = _with_ones(spots) @ np.linalg.inv(_with_ones(whole[..., 3:5]))
        is_reversed = np.linalg.det(weights) < 0
        weights[is_reversed] = weights[is_reversed, ::-1]
        kept.append(weights @ whole)
    rows = np.vstack(kept).reshape(-1, corners.shape[2])
    first, faces = trimesh.grouping.unique_rows(rows) if len(rows) else (np.zeros(0, int),) * 2
    vertices, uv, colours = np.split(rows[first], [3, 5], axis=1)
    return Surface(vertices, faces.reshape(-1, 3), uv, None if surface.colours is None else colours)


def _with_ones(points: np.ndarray) -> np.ndarray:
    return np.pad(points, [(0, 0), (0, 0), (0, 1)], constant_values=1)


def _area(surface: Surface) -> float:
    return float(np.linalg.norm(trimesh.triangles.cross(surface.vertices[surface.faces]), axis=1).sum()) / 2
