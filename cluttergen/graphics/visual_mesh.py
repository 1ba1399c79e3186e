"""An object's visual mesh in the one form that the renderer and every export take: a submesh for each material."""

import functools
import io
import json
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image, ImageChops

from cluttergen.assets.object_asset import ObjectAsset
from cluttergen.assets.object_files import ObjectFile
from cluttergen.config import TaskConfig
from cluttergen.graphics import baking
from common.errors import UserError, notice
from common.geometry.materials import Material
from common.geometry.model import VERTEX_COLOURS, Model, Surface, is_far_from_origin, materials_of, stack
from common.geometry.normals import crease_normals, two_sided_faces
from common.geometry.urdf import Urdf
from common.storage.files import atomic_write, cache_folder, content_hash

WHITE = (1.0, 1.0, 1.0)

_VERSION = b"2"
"""Part of the cache's keys. Raise it when `from_model` changes."""
_UNPAINTED = (0.8, 0.8, 0.8)
_HALF_THICKNESS_M = 5e-6
"""Each side of a sheet with two materials moves out by this, so that a ray meets the side that faces it."""


@dataclass(frozen=True, eq=False)
class Submesh:
    """Triangles with a texture, with vertex colours, with one colour, or unpainted. Colours are sRGB in 0..1."""

    vertices: np.ndarray
    faces: np.ndarray
    normals: np.ndarray
    colours: np.ndarray | None = None
    """[3], or [vertices, 3]."""
    uv: np.ndarray | None = None
    """With v up. The texture repeats outside 0..1."""
    texture: bytes | None = None
    """A PNG or JPEG file."""
    metallic: float | None = None
    """As in glTF, like `roughness`. None where the object's files do not say."""
    roughness: float | None = None
    is_double_sided: bool = True
    """False if other faces are the back of these."""

    @property
    def colour(self) -> tuple[float, ...]:
        """For a format that has one colour for a mesh, which it multiplies the texture by."""
        return WHITE if self.colours is None else tuple(self.colours.reshape(-1, 3).mean(0).tolist())

    @property
    def has_vertex_colours(self) -> bool:
        return self.colours is not None and self.colours.ndim == 2

    @property
    def vertex_colours(self) -> np.ndarray:
        return np.broadcast_to(WHITE if self.colours is None else self.colours, self.vertices.shape)

    @property
    def image_format(self) -> str:
        return "png" if self.texture and self.texture.startswith(b"\x89PNG") else "jpeg"

    def image(self) -> Image.Image:
        return Image.open(io.BytesIO(self.texture or b"")).convert("RGB")


@dataclass(frozen=True, eq=False)
class VisualMesh:
    """In metres, in the frame whose pose a scene file gives."""

    parts: list[Submesh]

    @classmethod
    def from_model(cls, model: Model) -> Self:
        surfaces = _by_material(model)
        # An object that is invisible all over still needs a shape for its labels.
        visible = [(material, each) for material, each in surfaces if material.alpha >= material.alpha_cutoff]
        parts = [
            replace(part, metallic=metallic, roughness=roughness)
            for material, whole in visible or surfaces
            for surface, metallic, roughness in _by_finish(whole, material)
            if len((part := _submesh(surface, material)).faces)
        ]
        return cls(_part_sides(parts or [_submesh(each, Material()) for _, each in surfaces]))

    @property
    def vertices(self) -> np.ndarray:
        return np.vstack([part.vertices for part in self.parts])

    @property
    def faces(self) -> np.ndarray:
        return stack(self.parts)[1]

    def is_all(self, colour: tuple[float, ...]) -> bool:
        return all(part.texture is None and np.allclose(part.vertex_colours, colour, atol=1e-3) for part in self.parts)

    def painted(self, colour: tuple[float, ...]) -> "VisualMesh":
        """With `colour` if it has none at all. An unpainted part among painted ones is grey."""
        is_bare = all(part.colours is None and part.texture is None for part in self.parts)
        colours = np.array(colour if is_bare else _UNPAINTED)
        return VisualMesh(
            [p if p.texture or p.colours is not None else replace(p, colours=colours) for p in self.parts]
        )


def cached_visual(key: str, read: Callable[[], Model]) -> VisualMesh:
    """`key` must change with whatever `read` depends on."""
    path = cache_folder("visuals") / f"{content_hash(_VERSION, key.encode())}.npz"
    fields = defaultdict[str, dict[str, Any]](dict)
    try:
        with path.open("rb") as file:
            for name, array in np.load(file).items():
                index, _, field = name.partition(".")
                fields[index][field] = array.tobytes() if field == "texture" else array if array.ndim else array.item()
        return VisualMesh([Submesh(**values) for values in fields.values()])
    except (OSError, ValueError, EOFError, zipfile.BadZipFile):  # Not cached yet, or damaged.
        visual = VisualMesh.from_model(read())
    arrays: dict[str, Any] = {
        f"{index}.{name}": np.frombuffer(value, np.uint8) if name == "texture" else value
        for index, part in enumerate(visual.parts)
        for name, value in vars(part).items()
        if value is not None
    }
    with atomic_write(path) as temporary, temporary.open("wb") as out:
        np.savez(out, **arrays)
    return visual


def visual_of(item: ObjectAsset) -> VisualMesh:
    """From the file that the item was read from. If that is gone or has changed, the item's own small mesh serves."""
    plain = Model([item.visual.copy()])
    plain.pieces[0].vertices = item.visual_vertices @ item.body_from_source + item.centre_of_mass_m
    if not (origin := item.origin):
        return VisualMesh.from_model(plain).painted(item.colour)
    file = ObjectFile(item.name, Path(origin["path"]), TaskConfig(units=origin["units"], up_axis=origin["up_axis"]))

    def read() -> Model:
        if file.path.is_file() and file.fingerprint() == origin["fingerprint"]:
            return file.read(as_support=True, joints=item.joints).look
        raise UserError(f"{file.path} is gone or has changed")

    try:
        textures = Urdf(file.path).textures() if file.is_urdf and file.path.is_file() else []
        key = json.dumps([origin["fingerprint"], item.joints, content_hash(*textures)])
        return cached_visual(key, read).painted(item.colour)
    except UserError as error:
        _notice_once(f"{item.name} gets one plain colour, since {error}.")
        return VisualMesh.from_model(plain).painted(item.colour)


def encode(image: Image.Image, image_format: str) -> bytes:
    image.save(content := io.BytesIO(), image_format, quality=95, compress_level=3)
    return content.getvalue()


_notice_once = functools.cache(notice)


def _by_material(model: Model) -> list[tuple[Material, Surface]]:
    """The faces of all pieces, joined where their materials are alike."""
    groups = defaultdict[tuple, list[tuple[Material, Surface]]](list)
    for piece in model.pieces:
        uv = getattr(piece.visual, "uv", None)
        colours: Any = piece.vertex_attributes.get(VERTEX_COLOURS)
        for material, chosen in materials_of(piece):
            rows, faces = np.unique(piece.faces[chosen], return_inverse=True)
            spots, tints = None if uv is None else uv[rows], None if colours is None else colours[rows] / 255
            images = material.baseColorTexture, material.metallicRoughnessTexture, material.alpha_image
            key = (
                *(image and _file_of(image) for image in images),
                *(material.colour, material.plain_colour, material.alpha, material.alpha_cutoff, material.wrap),
                *(material.metallicFactor, material.roughnessFactor, uv is None, colours is None),
            )
            groups[key].append((material, Surface(piece.vertices[rows], faces.reshape(-1, 3), spots, tints)))
    return [(group[0][0], _joined([surface for _, surface in group])) for group in groups.values()]


def _joined(surfaces: list[Surface]) -> Surface:
    columns = zip(*((surface.uv, surface.colours) for surface in surfaces), strict=True)
    uv, colours = (None if column[0] is None else np.vstack(column) for column in columns)
    return Surface(*stack(surfaces), uv, colours)


def _by_finish(surface: Surface, material: Material) -> Iterator[tuple[Surface, float | None, float | None]]:
    """The faces with their metalness and roughness. A texture of these splits them into metal and the rest."""
    image = _decoded(material.metallicRoughnessTexture)
    if image is None or surface.uv is None:
        is_lost = material.metallicRoughnessTexture is not None
        yield (surface, None, None) if is_lost else (surface, material.metallicFactor, material.roughnessFactor)
        return
    _, roughness, metallic = baking.sample(image.convert("RGB"), surface.uv[surface.faces].mean(1)).T
    roughness, metallic = roughness * material.roughnessFactor, metallic * material.metallicFactor
    for chosen in (metallic > 0.5, metallic <= 0.5):
        if chosen.any():
            finish = (round(float(values[chosen].mean()), 3) for values in (metallic, roughness))
            yield replace(surface, faces=surface.faces[chosen]), next(finish), next(finish)


def _submesh(surface: Surface, material: Material) -> Submesh:
    image, mask = (
        None if surface.uv is None else _decoded(i) for i in (material.baseColorTexture, material.alpha_image)
    )
    colour = material.colour if image else material.plain_colour
    if surface.colours is not None and not np.ptp(surface.colours, axis=0).any():
        colour, surface = tuple(surface.colours[0]), replace(surface, colours=None)
    texture, original = None, image and image.convert("RGB")
    if mask:
        image = image or Image.new("RGBA", mask.size, "white")
        opacity = mask.getchannel("A")
        image.putalpha((mask.convert("L") if opacity.getextrema()[0] == 255 else opacity).resize(image.size))
    if image:
        surface, image = baking.unwrap(surface, image, material.wrap)
        surface, image = baking.cut_out(surface, image, material.alpha_cutoff / max(material.alpha, 1e-6))
        if surface.colours is not None and len(surface.faces):
            surface, image = baking.tint_by_vertex(surface, image)
        elif colour is not None:
            tint = tuple(round(255 * value) for value in colour)
            image = ImageChops.multiply(image, Image.new("RGB", image.size, tint))
    if image:
        texture = _texture_file(image, material.baseColorTexture, is_unchanged=image == original)
    rows, faces, normals = crease_normals(surface.vertices, surface.faces)
    vertices = surface.vertices[rows].astype(float if is_far_from_origin(surface.vertices) else np.float32)
    shape = Submesh(vertices, faces.astype(np.int32), normals.astype(np.float32))
    if texture and surface.uv is not None:
        return replace(shape, uv=surface.uv[rows].astype(np.float32), texture=texture)
    if surface.colours is not None:
        return replace(shape, colours=surface.colours[rows].astype(np.float32))
    return replace(shape, colours=None if colour is None else np.array(colour))


def _part_sides(parts: list[Submesh]) -> list[Submesh]:
    """SketchUp and ShapeNet give a face a second, reversed one with the material of its back. Move the two apart."""
    if len(parts) == 1 and parts[0].uv is None and not parts[0].has_vertex_colours:
        return parts
    whole = VisualMesh(parts)
    flags = np.split(two_sided_faces(whole.vertices, whole.faces), np.cumsum([len(part.faces) for part in parts]))
    for index, (part, is_backed) in enumerate(zip(parts, flags, strict=False)):
        if is_backed.any():
            is_moved = np.isin(np.arange(len(part.vertices)), part.faces[is_backed])
            vertices = part.vertices + _HALF_THICKNESS_M * is_moved[:, None] * part.normals
            parts[index] = replace(part, vertices=vertices, is_double_sided=not is_backed.all())
    return parts


def _file_of(image: Image.Image) -> bytes:
    """An image that has not been decoded still has its file."""
    file = getattr(image, "fp", None)
    return file.getvalue() if isinstance(file, io.BytesIO) else encode(image.convert("RGBA"), "png")


def _decoded(image: Image.Image | None) -> Image.Image | None:
    """A copy in RGBA, no larger than `MAX_TEXTURE_SIDE`. None if its file is damaged."""
    if image is None:
        return None
    try:
        copy: Image.Image = Image.open(io.BytesIO(_file_of(image)))
        if copy.mode.startswith("I"):  # Pillow would clip 16-bit grey, and not scale it.
            copy = Image.fromarray((np.asarray(copy) >> 8).astype(np.uint8))
        copy = copy.convert("RGBA")
    except (OSError, ValueError, SyntaxError):
        return None
    # Band by band, since Pillow would otherwise blacken the colours under an alpha that the material may ignore.
    bands = copy.split()
    for band in bands:
        band.thumbnail((baking.MAX_TEXTURE_SIDE,) * 2)
    return Image.merge("RGBA", bands)


def _texture_file(image: Image.Image, source: Image.Image | None, is_unchanged: bool) -> bytes:
    """The user's own file if it shows the same, and every consumer can read it."""
    if (
        source
        and is_unchanged
        and source.format in ("PNG", "JPEG")
        and (source.mode, source.size) == ("RGB", image.size)
    ):
        return _file_of(source)
    image.thumbnail((baking.MAX_TEXTURE_SIDE,) * 2)
    is_photograph = source is not None and (source.format == "JPEG" or max(source.size) > baking.MAX_TEXTURE_SIDE)
    return encode(image, "jpeg" if is_photograph else "png")
