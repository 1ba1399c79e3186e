"""What a mesh file holds, and how the readers assemble it."""

import copy
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
import trimesh
from numpy.typing import ArrayLike
from trimesh.visual import ColorVisuals, TextureVisuals
from trimesh.visual.material import MultiMaterial, PBRMaterial

from common.geometry.colours import srgb_to_linear

MAX_MESH_BYTES = 500_000_000
MAX_FACES = 10_000_000
MAX_NODES = 100_000
CUT_SHORT = "is cut short; copy or export it again"
NO_VERTEX = "has a face with a vertex that is not there, so it may be cut short; export it again"

Axis = Literal["x", "y", "z"]
Colour = tuple[float, float, float]
Indexed = tuple[np.ndarray, np.ndarray]
"""Values [n, channels], and the row [triangles, 3] that each corner takes."""


class MeshError(Exception):
    """A fault of a mesh file. Its message goes on from the file's name: "is cut short; ..."."""


@dataclass(frozen=True)
class Model:
    """What a mesh file holds, in its own axes and units."""

    pieces: list[trimesh.Trimesh]
    """One for each object, group or node. Its `visual` has UVs and materials, or else vertex colours."""
    metres_per_unit: float | None = None
    """As the file or its format states it."""
    up_axis: Axis | None = None

    @property
    def colour(self) -> Colour | None:
        """The plain colour that covers the most area, in sRGB. None if a texture or no colour does."""
        areas: Counter[Colour | None] = Counter()
        for piece in self.pieces:
            visual: Any = piece.visual
            if visual.kind != "texture":
                colour = _rgb(np.median(visual.vertex_colors, axis=0) / 255) if visual.defined else None
                areas[colour] += piece.area
            elif isinstance(visual.material, MultiMaterial):
                shares = np.bincount(visual.face_materials, piece.area_faces)
                for material, area in zip(visual.material.materials, shares, strict=True):
                    areas[material.plain_colour] += area
            else:
                areas[visual.material.plain_colour] += piece.area
        return areas.most_common(1)[0][0]

    def shapes(self) -> list[trimesh.Trimesh]:
        """New copies of the pieces with no look, and with the vertices that texture seams split welded again."""
        shapes = [trimesh.Trimesh(piece.vertices.copy(), piece.faces.copy(), process=False) for piece in self.pieces]
        for shape, piece in zip(shapes, self.pieces, strict=True):
            if piece.visual and piece.visual.defined:
                shape.merge_vertices()
        return shapes


class Material(PBRMaterial):
    """A glTF material, made from an sRGB colour. Its images are decoded when their pixels are first used."""

    def __init__(self, colour: ArrayLike | None = None, alpha: float = 1.0, **properties: Any) -> None:
        rgb = (1.0, 1.0, 1.0) if colour is None else _rgb(colour)
        factor = np.append(srgb_to_linear(rgb), np.clip(alpha, 0, 1))
        super().__init__(baseColorFactor=factor, **{"metallicFactor": 0.0} | properties)
        # A colour under a texture only tints it, even if the image is missing.
        self.plain_colour = rgb if colour is not None and "baseColorTexture" not in properties else None

    def __deepcopy__(self, memo: dict) -> Self:
        return self.copy()

    def copy(self) -> Self:
        """Share the images, since copying one would decode it."""
        twin = copy.copy(self)
        twin._data = dict(self._data)
        return twin


@dataclass(frozen=True)
class Surface:
    """Triangles of one material. UVs have v up, and colours are sRGB in 0..1."""

    vertices: np.ndarray
    faces: np.ndarray
    uv: np.ndarray | None = None
    colours: np.ndarray | None = None
    material: Material | None = None

    @classmethod
    def from_corners(
        cls, points: Indexed, uv: Indexed | None, colours: Indexed | None, material: Material | None
    ) -> Self:
        """Make a vertex for each combination of position, UV and colour that some corner has."""
        key, first = np.zeros(points[1].size, np.int64), np.zeros(0, int)
        for values, rows in filter(None, (points, uv, colours)):
            if rows.size and not 0 <= rows.min() <= rows.max() < len(values):
                raise MeshError(NO_VERTEX)
            _, first, key = np.unique(key * len(values) + rows.ravel(), return_index=True, return_inverse=True)
        looks = [None if look is None else look[0][look[1].ravel()[first]] for look in (uv, colours)]
        return cls(points[0][points[1].ravel()[first]], key.reshape(-1, 3), looks[0], looks[1], material)


def make_piece(surfaces: Sequence[Surface], transform: np.ndarray | None = None) -> trimesh.Trimesh:
    """Join surfaces into one mesh, welding the vertices that agree in position, UV and colour."""
    surfaces = [surface for surface in surfaces if len(surface.faces)]
    if not surfaces:
        return trimesh.Trimesh()
    starts = np.cumsum([0] + [len(surface.vertices) for surface in surfaces])
    vertices = np.vstack([surface.vertices for surface in surfaces], dtype=float)
    faces = np.vstack([surface.faces + start for surface, start in zip(surfaces, starts, strict=False)])
    if transform is not None:
        vertices = trimesh.transform_points(vertices, transform)
        faces = faces[:, ::-1] if np.linalg.det(transform[:3, :3]) < 0 else faces
    if not np.isfinite(vertices).all():
        raise MeshError("has vertices that are not finite; export it again")

    materials = [surface.material for surface in surfaces]
    is_textured = any(material and material.baseColorTexture is not None for material in materials)
    has_colours = not is_textured and any(surface.colours is not None for surface in surfaces)
    look = np.zeros((len(vertices), 0))
    if has_colours:
        look = np.vstack([_vertex_colours(surface) for surface in surfaces])
    elif any(surface.uv is not None for surface in surfaces):
        look = np.vstack([np.zeros((len(s.vertices), 2)) if s.uv is None else np.nan_to_num(s.uv) for s in surfaces])
    kept, rows = trimesh.grouping.unique_rows(np.hstack([vertices, look]), keep_order=True)

    visual: ColorVisuals | TextureVisuals | None = None
    if has_colours:
        visual = ColorVisuals(vertex_colors=np.round(255 * look[kept].clip(0, 1)).astype(np.uint8))
    elif look.size or any(materials):
        filled = [material or Material() for material in materials]
        visual = TextureVisuals(look[kept] if look.size else None, filled[0])
        if len(filled) > 1:
            visual.material = MultiMaterial(filled)
            visual.face_materials = np.repeat(np.arange(len(filled)), [len(surface.faces) for surface in surfaces])
    return trimesh.Trimesh(vertices[kept], rows[faces], visual=visual, process=False)


def check_counts(faces: int, nodes: int = 0) -> None:
    """Refuse a model past the limits. Readers call this before they decode or copy the faces."""
    if faces > MAX_FACES:
        raise MeshError(f"has more than {MAX_FACES:,} faces; decimate it")
    if nodes > MAX_NODES:
        raise MeshError(f"has more than {MAX_NODES:,} groups, nodes or copies; join them, or export one object")


def _vertex_colours(surface: Surface) -> np.ndarray:
    if surface.colours is not None:
        return np.nan_to_num(surface.colours[:, :3])
    return np.tile((surface.material and surface.material.plain_colour) or (1.0, 1.0, 1.0), (len(surface.vertices), 1))


def _rgb(colour: ArrayLike) -> Colour:
    red, green, blue = np.nan_to_num(np.asarray(colour, float)).clip(0, 1)[:3].tolist()
    return red, green, blue
