"""An object's visual mesh in the one form that the renderer and every export take: a part for each material."""

import dataclasses
import functools
import io
import json
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import trimesh
from PIL import Image, ImageChops
from trimesh.visual.material import MultiMaterial

from cluttergen.assets.object_asset import ObjectAsset
from cluttergen.assets.object_files import ObjectFile
from cluttergen.config import TaskConfig
from cluttergen.graphics.normals import crease_normals
from common.errors import UserError, notice
from common.geometry.colours import linear_to_srgb
from common.geometry.model import Model
from common.storage.files import atomic_write, cache_folder, content_hash

MAX_TEXTURE_SIDE = 2048
WHITE = (1.0, 1.0, 1.0)

_VERSION = b"1"
"""Part of the cache's keys. Raise it when `from_model` changes."""
_UNPAINTED = (0.8, 0.8, 0.8)


@dataclass(frozen=True, eq=False)
class Part:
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
class Look:
    """In metres, in the frame whose pose a scene file gives."""

    parts: list[Part]

    @classmethod
    def from_model(cls, model: Model) -> Self:
        groups, textures = defaultdict[Any, list[tuple]](list), dict[Any, bytes | None]()
        for piece in model.pieces:
            for faces, colours, image in _materials(piece):
                rows, faces = np.unique(faces, return_inverse=True)
                key: Any = None if colours is None else tuple(colours) if colours.ndim == 1 else "by vertex"
                values = colours[rows] if colours is not None and colours.ndim == 2 else None
                if image is not None:
                    source = _file_of(image), key
                    if source not in textures:
                        textures[source] = _texture(source[0], colours)
                    if textures[source]:
                        key, values = textures[source], piece.visual.uv[rows]  # type: ignore[union-attr]
                groups[key].append((piece.vertices[rows], faces.reshape(-1, 3), values))
        return cls([_part(key, meshes) for key, meshes in groups.items()])

    @property
    def vertices(self) -> np.ndarray:
        return np.vstack([part.vertices for part in self.parts])

    @property
    def is_unpainted(self) -> bool:
        return all(part.colours is None and part.texture is None for part in self.parts)

    def painted(self, colour: tuple[float, ...]) -> "Look":
        """With `colour` if it has none at all. An unpainted part among painted ones is grey."""
        colours = np.array(colour if self.is_unpainted else _UNPAINTED)
        return Look(
            [p if p.texture or p.colours is not None else dataclasses.replace(p, colours=colours) for p in self.parts]
        )


def cached_look(key: str, read: Callable[[], Model]) -> Look:
    """`key` must change with whatever `read` depends on."""
    path = cache_folder("looks") / f"{content_hash(_VERSION, key.encode())}.npz"
    fields = defaultdict[str, dict[str, Any]](dict)
    try:
        with path.open("rb") as file:
            for name, array in np.load(file).items():
                index, _, field = name.partition(".")
                fields[index][field] = array.tobytes() if field == "texture" else array
        return Look([Part(**values) for values in fields.values()])
    except (OSError, ValueError, EOFError, zipfile.BadZipFile):  # Not cached yet, or damaged.
        look = Look.from_model(read())
    arrays: dict[str, Any] = {
        f"{index}.{name}": np.frombuffer(value, np.uint8) if name == "texture" else value
        for index, part in enumerate(look.parts)
        for name, value in vars(part).items()
        if value is not None
    }
    with atomic_write(path) as temporary, temporary.open("wb") as out:
        np.savez(out, **arrays)
    return look


def look_of(item: ObjectAsset) -> Look:
    """From the file that the item was read from. If that is gone or has changed, the item's own small mesh serves."""
    plain = Model([item.visual.copy()])
    plain.pieces[0].vertices = item.visual_vertices @ item.body_from_source + item.centre_of_mass_m
    if not (origin := item.origin):
        return Look.from_model(plain).painted(item.colour)
    file = ObjectFile(item.name, Path(origin["path"]), TaskConfig(units=origin["units"], up_axis=origin["up_axis"]))

    def read() -> Model:
        if file.path.is_file() and file.fingerprint() == origin["fingerprint"]:
            return file.read(as_support=True, joints=item.joints).look
        raise UserError(f"{file.path} is gone or has changed")

    try:
        return cached_look(json.dumps([origin["fingerprint"], item.joints]), read).painted(item.colour)
    except UserError as error:
        _notice_once(f"{item.name} gets one plain colour, since {error}.")
        return Look.from_model(plain).painted(item.colour)


def encode(image: Image.Image, image_format: str) -> bytes:
    image.save(content := io.BytesIO(), image_format, quality=95, compress_level=3)
    return content.getvalue()


_notice_once = functools.cache(notice)


def _materials(piece: trimesh.Trimesh) -> Iterator[tuple[np.ndarray, np.ndarray | None, Image.Image | None]]:
    """The faces of each material, with its colour or colours, and the image that the colour tints."""
    visual: Any = piece.visual
    if visual.kind != "texture":
        yield piece.faces, visual.vertex_colors[:, :3] / 255 if visual.defined else None, None
        return
    is_mixed = isinstance(visual.material, MultiMaterial)
    for index, material in enumerate(visual.material.materials if is_mixed else [visual.material]):
        faces = piece.faces[visual.face_materials == index] if is_mixed else piece.faces
        if material.plain_colour:
            yield faces, np.array(material.plain_colour), None
        else:
            # Exporters write their default grey under a texture, and mean the texture alone.
            tint = linear_to_srgb(material.baseColorFactor[:3] / 255)
            yield faces, tint if np.ptp(tint) else None, None if visual.uv is None else material.baseColorTexture


def _file_of(image: Image.Image) -> bytes:
    """An image that has not been decoded still has its file."""
    file = getattr(image, "fp", None)
    return file.getvalue() if isinstance(file, io.BytesIO) else encode(image.convert("RGB"), "png")


def _texture(content: bytes, tint: np.ndarray | None) -> bytes | None:
    """The file itself if every consumer can read it. None if it is damaged."""
    try:
        original = Image.open(io.BytesIO(content))
        image = original.convert("RGB")
    except (OSError, ValueError, SyntaxError):
        return None
    is_large = max(image.size) > MAX_TEXTURE_SIDE
    if original.format in ("PNG", "JPEG") and original.mode == "RGB" and tint is None and not is_large:
        return content
    image.thumbnail((MAX_TEXTURE_SIDE, MAX_TEXTURE_SIDE))
    if tint is not None:
        image = ImageChops.multiply(image, Image.new("RGB", image.size, tuple(round(255 * value) for value in tint)))
    return encode(image, "jpeg" if is_large or original.format == "JPEG" else "png")


def _part(key: Any, meshes: list[tuple]) -> Part:
    """Join meshes of one material. `key` is its texture, its colour, "by vertex" or None."""
    points, triangles, values = zip(*meshes, strict=True)
    starts = np.cumsum([0, *map(len, points)])
    vertices = np.vstack(points)
    rows, faces, normals = crease_normals(vertices, np.vstack(list(map(np.add, triangles, starts))))
    shape = vertices[rows].astype(np.float32), faces.astype(np.int32), normals.astype(np.float32)
    if values[0] is None:
        return Part(*shape, colours=None if key is None else np.array(key))
    by_vertex = np.vstack(values)[rows].astype(np.float32)
    return Part(*shape, uv=by_vertex, texture=key) if isinstance(key, bytes) else Part(*shape, colours=by_vertex)
