"""What a mesh file holds, and how the readers assemble it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
import trimesh
from trimesh.visual import TextureVisuals
from trimesh.visual.material import MultiMaterial

from common.geometry.materials import Colour, Material, rgb

MAX_MESH_BYTES = 500_000_000
MAX_FACES = 10_000_000
MAX_NODES = 100_000
CUT_SHORT = "is cut short; copy or export it again"
NO_VERTEX = "has a face with a vertex that is not there, so it may be cut short; export it again"
VERTEX_COLOURS = "colours"
"""The key in a piece's `vertex_attributes` of 8-bit sRGB colours, which stand in for those of its materials."""

_FAR_SIZES = 1000
_COARSEST_STEP = 0.005

Axis = Literal["x", "y", "z"]
Indexed = tuple[np.ndarray, np.ndarray]
"""Values [n, channels], and the row [triangles, 3] that each corner takes."""


class MeshError(Exception):
    """A fault of a mesh file. Its message goes on from the file's name: "is cut short; ..."."""


@dataclass(frozen=True)
class Model:
    """What a mesh file holds, in its own axes and units."""

    pieces: list[trimesh.Trimesh]
    """One for each object, group or node. Its `visual` has any UVs and materials. See also `VERTEX_COLOURS`."""
    metres_per_unit: float | None = None
    """As the file or its format states it."""
    up_axis: Axis | None = None

    @property
    def colour(self) -> Colour | None:
        """The plain colour that covers the most area, in sRGB. None if a texture or no colour does."""
        areas: Counter[Colour | None] = Counter()
        for piece in self.pieces:
            surfaces, colours = materials_of(piece), piece.vertex_attributes.get(VERTEX_COLOURS)
            if colours is not None and all(material.baseColorTexture is None for material, _ in surfaces):
                areas[rgb(np.median(np.asarray(colours), axis=0) / 255)] += piece.area
                continue
            for material, faces in surfaces:
                areas[material.plain_colour] += piece.area_faces[faces].sum()
        return areas.most_common(1)[0][0]

    def shapes(self) -> list[trimesh.Trimesh]:
        """New copies of the pieces with no materials, and with the vertices that texture seams split welded again."""
        shapes = [trimesh.Trimesh(piece.vertices.copy(), piece.faces.copy(), process=False) for piece in self.pieces]
        for shape, piece in zip(shapes, self.pieces, strict=True):
            if has_appearance(piece):
                shape.merge_vertices()
        return shapes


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
        spots, tints = (None if given is None else given[0][given[1].ravel()[first]] for given in (uv, colours))
        return cls(points[0][points[1].ravel()[first]], key.reshape(-1, 3), spots, tints, material)


def make_piece(surfaces: Sequence[Surface], transform: np.ndarray | None = None) -> trimesh.Trimesh:
    """Join surfaces into one mesh, welding the vertices that agree in position, UV and colour."""
    surfaces = [surface for surface in surfaces if len(surface.faces)]
    if not surfaces:
        return trimesh.Trimesh()
    vertices, faces = stack(surfaces)
    vertices = vertices.astype(float)
    if transform is not None:
        vertices = trimesh.transform_points(vertices, transform)
        faces = faces[:, ::-1] if np.linalg.det(transform[:3, :3]) < 0 else faces
    if not np.isfinite(vertices).all():
        raise MeshError("has vertices that are not finite; export it again")

    materials = [surface.material for surface in surfaces]
    attributes = {"position": vertices}
    if any(surface.uv is not None for surface in surfaces):
        uv = [np.zeros((len(s.vertices), 2)) if s.uv is None else np.nan_to_num(s.uv) for s in surfaces]
        attributes["uv"] = np.vstack(uv)
    if any(map(_shows_vertex_colours, surfaces)):
        attributes["colour"] = np.vstack([_vertex_colours(surface) for surface in surfaces])
    kept, rows = trimesh.grouping.unique_rows(np.hstack(list(attributes.values())), keep_order=True)

    piece = trimesh.Trimesh(vertices[kept], rows[faces], process=False)
    if "colour" in attributes:
        piece.vertex_attributes[VERTEX_COLOURS] = np.round(255 * attributes["colour"][kept].clip(0, 1)).astype(np.uint8)
    if "uv" in attributes or any(materials):
        filled = [material or Material() for material in materials]
        piece.visual = visual = TextureVisuals(attributes["uv"][kept] if "uv" in attributes else None, filled[0])
        if len(filled) > 1:
            visual.material = MultiMaterial(filled)
            visual.face_materials = np.repeat(np.arange(len(filled)), [len(surface.faces) for surface in surfaces])
    return piece


def stack(meshes: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
    """The `vertices` and the `faces` of several meshes, as those of one."""
    return trimesh.util.append_faces([mesh.vertices for mesh in meshes], [mesh.faces for mesh in meshes])


def has_appearance(piece: trimesh.Trimesh) -> bool:
    return isinstance(piece.visual, TextureVisuals) or VERTEX_COLOURS in piece.vertex_attributes


def materials_of(piece: trimesh.Trimesh) -> list[tuple[Material, np.ndarray]]:
    """Each material of a piece, with the rows of its faces."""
    visual: Any = piece.visual
    material = visual.material if isinstance(visual, TextureVisuals) else Material()
    if isinstance(material, MultiMaterial):
        return [(each, np.flatnonzero(visual.face_materials == row)) for row, each in enumerate(material.materials)]
    return [(material, np.arange(len(piece.faces)))]


def is_far_from_origin(points: np.ndarray) -> bool:
    """Whether single precision, which simulators and renderers use, would visibly round these points [n, 3]."""
    return len(points) > 0 and np.abs(points).max() > _FAR_SIZES * np.ptp(points, axis=0).max()


def check_precision(points: np.ndarray) -> None:
    """Refuse points [n, 3] that a file has stored in single precision so far out that their shape is lost."""
    if points.dtype.itemsize == 4 and points.dtype.kind == "f" and len(points) and np.abs(points).max() > 100:
        step, size = np.spacing(np.abs(points).max()), np.ptp(points, axis=0).max()
        if step > _COARSEST_STEP * size:
            raise MeshError(
                f"is so far from its origin that its 32-bit coordinates are rounded to steps of {step:.2g}, on a size "
                f"of {size:.2g}; move it to the origin and export it again"
            )


def check_counts(faces: int, nodes: int = 0) -> None:
    """Refuse a model past the limits. Readers call this before they decode or copy the faces."""
    if faces > MAX_FACES:
        raise MeshError(f"has more than {MAX_FACES:,} faces; decimate it")
    if nodes > MAX_NODES:
        raise MeshError(f"has more than {MAX_NODES:,} groups, nodes or copies; join them, or export one object")


def _shows_vertex_colours(surface: Surface) -> bool:
    material = surface.material
    return surface.colours is not None and (not material or not material.baseColorTexture or material.has_vertex_tint)


def _vertex_colours(surface: Surface) -> np.ndarray:
    if surface.colours is not None and _shows_vertex_colours(surface):
        return np.nan_to_num(surface.colours[:, :3])
    return np.tile((surface.material and surface.material.colour) or (1.0, 1.0, 1.0), (len(surface.vertices), 1))
