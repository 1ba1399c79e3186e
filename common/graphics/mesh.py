"""Triangles and their materials in the renderer's own arrays."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import trimesh
from numpy.typing import ArrayLike
from PIL import Image

from common.geometry.colours import srgb_to_linear
from common.geometry.normals import crease_normals

_LEVELS = 9


class Drawable(NamedTuple):
    """Triangles of one material."""

    vertices: np.ndarray
    faces: np.ndarray
    normals: np.ndarray
    paints: np.ndarray
    """[V, 3]: a linear colour or, if there are mipmaps, u and v and a zero."""
    mipmaps: Sequence[np.ndarray] = ()
    metallic: float = 0.0
    roughness: float = 0.5

    @classmethod
    def plain(cls, mesh: trimesh.Trimesh, colour: ArrayLike) -> Self:
        """In one sRGB colour."""
        rows, faces, normals = crease_normals(mesh.vertices, mesh.faces)
        return cls(mesh.vertices[rows], faces, normals, np.empty(0)).painted(colour)

    def painted(self, colours: ArrayLike) -> Self:
        """In one sRGB colour, or one for each vertex."""
        return self._replace(paints=np.broadcast_to(srgb_to_linear(colours), self.vertices.shape), mipmaps=())

    def textured(self, uv: np.ndarray, mipmaps: Sequence[np.ndarray]) -> Self:
        """`uv` is [V, 2], or [faces, 3, 2] to give each corner its own."""
        rows = self.faces.ravel() if uv.ndim == 3 else slice(None)
        faces = np.arange(self.faces.size).reshape(-1, 3) if uv.ndim == 3 else self.faces
        shape = self._replace(vertices=self.vertices[rows], faces=faces, normals=self.normals[rows])
        return shape._replace(paints=np.pad(uv.reshape(-1, 2), [(0, 0), (0, 1)]), mipmaps=mipmaps)

    def moved(self, rotation: np.ndarray, position: ArrayLike) -> Self:
        return self._replace(vertices=self.vertices @ rotation.T + position, normals=self.normals @ rotation.T)


class Mesh(NamedTuple):
    """All that is drawn, in the world's frame. The first four fields are as in `Drawable`."""

    vertices: np.ndarray
    faces: np.ndarray
    normals: np.ndarray
    paints: np.ndarray
    materials: np.ndarray
    """[F]: a row of `finishes` and of `textures`."""
    finishes: np.ndarray
    """[materials, 2]: metalness and roughness."""
    textures: np.ndarray
    """[materials, levels, 3]: where a mipmap begins in `texels`, its width and its height. Zeros if there is none."""
    texels: np.ndarray
    """[N, 3] of 8-bit sRGB, with the top row first."""

    @classmethod
    def join(cls, drawables: Sequence[Drawable]) -> Self:
        """Copies of an object share their texels."""
        levels, layouts, size = [np.zeros((1, 3), np.uint8)], {}, 1
        for pyramid in {id(each.mipmaps): each.mipmaps for each in drawables}.values():
            layouts[id(pyramid)] = layout = np.zeros((_LEVELS, 3), np.int64)
            for row, level in enumerate(pyramid):
                layout[row], size = (size, *level.shape[1::-1]), size + level.size // 3
                levels.append(level.reshape(-1, 3))
        vertices, faces, normals, paints, mipmaps, *finishes = zip(*drawables, strict=True)
        starts = np.cumsum([0, *map(len, vertices)])
        return cls(
            np.concatenate(vertices, dtype=np.float32),
            np.concatenate(list(map(np.add, faces, starts)), dtype=np.int32),
            np.concatenate(normals, dtype=np.float32),
            np.ascontiguousarray(np.concatenate(paints, dtype=np.float32)),
            np.repeat(np.arange(len(drawables), dtype=np.int32), list(map(len, faces))),
            np.column_stack(finishes).astype(np.float32),
            np.array([layouts[id(pyramid)] for pyramid in mipmaps]),
            np.concatenate(levels),
        )


def mipmaps_of(image: Image.Image) -> list[np.ndarray]:
    levels = [image]
    while len(levels) < _LEVELS:
        levels.append(levels[-1].reduce(2))
    return [np.asarray(level) for level in levels]


def bounds_of(drawables: Sequence[Drawable]) -> np.ndarray:
    """[2, 3]: the lowest and the highest corner."""
    axes = np.concatenate([drawable.vertices.T for drawable in drawables], axis=1, dtype=float).copy(order="C")
    return np.array([axes.min(1), axes.max(1)])
