"""What surrounds a scene's objects: the box table's surface, the room, and the things in it."""

import functools
import math
from collections.abc import Sequence

import numpy as np
import trimesh
from numpy.typing import ArrayLike
from PIL import Image
from scipy.spatial.transform import Rotation

from cluttergen.assets import shapes
from cluttergen.graphics import patterns
from cluttergen.graphics.patterns import Generator, cloth, paint, stone, tiles, wood
from common.geometry.uv_maps import box_uv, wrapped_uv
from common.graphics.camera import direction
from common.graphics.mesh import Drawable, mipmaps_of

_LABELS, _STREWN_SIDE = 10, 768
_STREWN_SHARE = 0.6
"""Of worktops, those with leaflets on them. A detector that sees no other print takes any print for an object."""
_COUNTERS, _CUPBOARDS, _PACKAGES_ON_EACH = 4, 6, 12
_TALLEST_PACKAGE_M = 0.2


class Backdrop:
    """The surroundings of one scene. `pictures` are its objects' textures, of which prints show recoloured scraps."""

    def __init__(self, rng: Generator, pictures: Sequence[np.ndarray]) -> None:
        self._rng = rng
        self._labels = [patterns.printed_label(rng, pictures) for _ in range(_LABELS)]
        self._label_mipmaps = list(map(mipmaps_of, self._labels))

    def table(self, half_extents: ArrayLike) -> Drawable:
        """A box about the origin."""
        return self._tiled(_box(np.negative(half_extents), half_extents), self._worktop(), self._rng.uniform(0.6, 0.9))

    def printed(self, part: Drawable) -> Drawable:
        """With a label on each side if it is boxy, or else with one round it."""
        mesh = trimesh.Trimesh(part.vertices, part.faces, process=False)
        is_boxy = mesh.area_faces @ (np.abs(mesh.face_normals).max(1) > 0.99) > 0.8 * mesh.area
        return part.textured(box_uv(mesh) if is_boxy else wrapped_uv(mesh) * (2, 1), self._label())

    def room(self, bounds: np.ndarray, reach_m: float, ceiling_m: float) -> list[Drawable]:
        """A room round the scene's `bounds`, in which nothing can come between a camera and the objects.

        The cameras are within `reach_m` of the scene's centre. What stands nearer than that stays below `ceiling_m`.
        """
        rng, centre, floor_m = self._rng, bounds.mean(0), bounds[0, 2] - 1e-4
        low, high = centre - reach_m - rng.uniform(0.4, 1.5, 3), centre + reach_m + rng.uniform(0.4, 1.5, 3)
        walls = mipmaps_of(patterns.random_texture(rng, [paint, paint, tiles, cloth], 128))
        veneer = mipmaps_of(patterns.random_texture(rng, [wood, stone, cloth, paint], 256))
        is_worktop = ceiling_m - floor_m < 2 * _TALLEST_PACKAGE_M  # The floor then stands for what a bin is on.
        floor = self._worktop() if is_worktop else mipmaps_of(patterns.random_texture(rng, [wood, tiles, stone], 256))
        things = [
            self._tiled(_box((*low[:2], floor_m - 0.1), (*high[:2], floor_m)), floor, rng.uniform(0.7, 1.2)),
            self._tiled(_box((*low[:2], floor_m - 0.05), high), walls, rng.uniform(0.6, 1.2)),
        ]
        for number in range(_CUPBOARDS + _COUNTERS * (not is_worktop)):
            half = rng.uniform(0.15, 0.35, 2)
            if number < _CUPBOARDS:
                offset = (reach_m + math.hypot(*half)) * direction(rng.uniform(0, math.tau), 0)[:2]
                top_m = rng.uniform(floor_m + 0.05, centre[2] + 0.8)
            else:
                half[1 - number % 2] = (bounds[1] - centre)[1 - number % 2] * rng.uniform(0.7, 1)
                offset = np.roll((1, 0), number) * (-1) ** (number // 2) * ((bounds[1] - centre)[:2] + half + 0.02)
                top_m = ceiling_m - _TALLEST_PACKAGE_M * rng.uniform(1, 1.3)
            middle = centre[:2] + offset
            things.append(self._tiled(_box((*middle - half, floor_m), (*middle + half, top_m)), veneer, 0.7))
            spots = middle + (half - 0.07).clip(0) * rng.uniform(-1, 1, (rng.integers(_PACKAGES_ON_EACH + 1), 2))
            things += [self._package((*spot, top_m)) for spot in spots]
        return things

    def _label(self) -> list[np.ndarray]:
        return self._label_mipmaps[self._rng.integers(_LABELS)]

    def _package(self, position: ArrayLike) -> Drawable:
        rng = self._rng
        kind = rng.integers(len(_packages()))
        width_m, height_m = rng.uniform(0.05, 0.11), rng.uniform(0.05, _TALLEST_PACKAGE_M)
        stretch = np.diag([width_m, width_m * (rng.uniform(0.3, 1) if kind == 0 else 1), height_m])
        part = _packages()[kind]._replace(mipmaps=self._label(), roughness=rng.uniform(0.25, 0.6))
        turn = Rotation.from_rotvec((0, 0, rng.uniform(0, math.tau))).as_matrix()
        return part._replace(vertices=part.vertices @ stretch).moved(turn, position)

    def _worktop(self) -> list[np.ndarray]:
        rng = self._rng
        image = patterns.random_texture(rng, [wood, wood, stone, cloth, cloth, paint], 384)
        if rng.random() < _STREWN_SHARE:
            image = image.resize((_STREWN_SIDE,) * 2, Image.Resampling.BILINEAR)
            for _ in range(rng.integers(6, 30)):
                size = np.exp(rng.uniform(math.log(60), math.log(170), 2)).astype(int)
                leaflet = self._labels[rng.integers(_LABELS)].resize(tuple(size), Image.Resampling.BILINEAR)
                leaflet = leaflet.convert("RGBA").rotate(rng.uniform(0, 360), expand=True)
                left, top = (int(rng.integers(_STREWN_SIDE - side)) for side in leaflet.size)
                image.paste(leaflet, (left, top), leaflet)
        return mipmaps_of(image)

    def _tiled(self, box: Drawable, mipmaps: list[np.ndarray], tile_m: float) -> Drawable:
        along = np.array([(1, 2), (0, 2), (0, 1)])[np.abs(box.normals).argmax(1)][:, self._rng.permutation(2)]
        uv = np.take_along_axis(box.vertices, along, axis=1) / tile_m + self._rng.random(2)
        return box.textured(uv, mipmaps)._replace(roughness=self._rng.uniform(0.25, 0.9))


def _box(low: ArrayLike, high: ArrayLike) -> Drawable:
    cube = _packages()[0]
    return cube._replace(vertices=np.where(cube.vertices > (0, 0, 0.5), high, low))


@functools.cache
def _packages() -> list[Drawable]:
    """A box, a can and a bottle, each 1 wide and 1 high, with UVs."""
    can = shapes.lathe((0, 0), (0.5, 0), (0.5, 1), (0, 1))
    bottle = shapes.lathe((0, 0), (0.5, 0), (0.5, 0.6), (0.2, 0.85), (0.2, 1), (0, 1))
    meshes = [(box := shapes.box(1, 1, 1), box_uv(box)), *((mesh, wrapped_uv(mesh) * (2, 1)) for mesh in (can, bottle))]
    return [Drawable.plain(mesh, (1, 1, 1)).textured(uv, ()) for mesh, uv in meshes]
