"""Looks in the renderer's own arrays, and joining them into one mesh."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from PIL import Image

from cluttergen.assets.poses import Pose
from cluttergen.graphics.shading import Mesh
from cluttergen.graphics.visual_mesh import Submesh
from common.geometry.colours import srgb_to_linear

_LEVELS = 9


class Drawable(NamedTuple):
    """Triangles of one material. The fields are as in `Mesh`."""

    vertices: np.ndarray
    faces: np.ndarray
    normals: np.ndarray
    paints: np.ndarray
    mipmaps: list[np.ndarray]

    @classmethod
    def from_part(cls, part: Submesh, largest_texture: int) -> Self:
        if part.uv is None:
            return cls(part.vertices, part.faces, part.normals, srgb_to_linear(part.vertex_colours), [])
        image = part.image()
        image.thumbnail((largest_texture, largest_texture))
        return cls(part.vertices, part.faces, part.normals, np.pad(part.uv, [(0, 0), (0, 1)]), mipmaps_of(image))

    def moved(self, pose: Pose) -> Self:
        return self._replace(vertices=pose.apply(self.vertices), normals=self.normals @ pose.rotation.T)


def mipmaps_of(image: Image.Image) -> list[np.ndarray]:
    levels = [image]
    while len(levels) < _LEVELS:
        levels.append(levels[-1].resize((-(-levels[-1].width // 2), -(-levels[-1].height // 2)), Image.Resampling.BOX))
    return [np.asarray(level) for level in levels]


def join_drawables(drawables: Sequence[Drawable]) -> Mesh:
    """Copies of an object share their texels. At least one must have a texture."""
    pyramids = {id(drawable.mipmaps): drawable.mipmaps for drawable in drawables if drawable.mipmaps}
    rows = {key: row for row, key in enumerate(pyramids)}
    levels = [level for pyramid in pyramids.values() for level in pyramid]
    sizes = np.array([level.shape[1::-1] for level in levels], np.int64)
    vertices, faces, normals, paints, mipmaps = zip(*drawables, strict=True)
    starts = np.cumsum([0, *map(len, vertices)])
    return Mesh(
        np.concatenate(vertices, dtype=np.float32),
        np.concatenate(list(map(np.add, faces, starts)), dtype=np.int32),
        np.concatenate(normals, dtype=np.float32),
        np.concatenate(paints, dtype=np.float32),
        np.repeat([rows.get(id(pyramid), -1) for pyramid in mipmaps], list(map(len, faces))).astype(np.int32),
        np.column_stack([sizes.prod(1).cumsum() - sizes.prod(1), sizes]).reshape(-1, _LEVELS, 3),
        np.concatenate([level.reshape(-1, 3) for level in levels]),
    )
