"""Views of one scene: where the camera goes, and the colour, the depth and the masks that it gets."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cluttergen.graphics import backdrop, shading
from cluttergen.graphics.camera import Camera, direction
from cluttergen.graphics.drawables import Drawable, join_drawables
from cluttergen.graphics.lighting import Casters, Sky, photograph
from cluttergen.graphics.rasterizer import project, rasterize

_CANDIDATES, _TRIAL_WIDTH, _CLEAR_SHARE = 40, 64, 0.8
"""A camera is drawn again, up to so many times, until the support leaves this share of the objects' pixels in view."""
_ZOOM = 0.65, 1.0
"""A camera's distance, over that at which the objects just fit."""


class Silhouette(NamedTuple):
    """An object drawn alone, in a window that reaches up to one image beyond each edge."""

    left: int
    top: int
    mask: np.ndarray


class View(NamedTuple):
    camera: Camera
    rgb: np.ndarray
    depth_m: np.ndarray
    """z at each pixel's centre, or 0."""
    instances: np.ndarray
    """The object at each pixel's centre. The support and the room have higher numbers."""
    silhouettes: list[Silhouette]


class Renderer:
    """Holds a scene, whose objects and support are in the world's frame, in a room of its own."""

    def __init__(
        self, objects: Sequence[list[Drawable]], support: list[Drawable], lens: Camera, rng: np.random.Generator
    ) -> None:
        self._lens, self._count = lens, len(objects)
        low, high = _bounds([*itertools.chain(*objects), *support])
        self._subject = _bounds(list(itertools.chain(*objects)) or support)
        reach_m = _ZOOM[1] * self._fitting_distance_m() + float(np.linalg.norm(high - low))
        groups = [*objects, support, backdrop.room(self._subject.mean(0), low[2] - 1e-4, reach_m, rng)]
        self._mesh = mesh = join_drawables(list(itertools.chain(*groups)))
        self._first_vertex = np.cumsum([0] + [sum(len(part.vertices) for part in group) for group in groups])
        self._first_face = np.cumsum([0] + [sum(len(part.faces) for part in group) for group in groups])
        self._instances = np.repeat(np.arange(len(groups), dtype=np.int32), np.diff(self._first_face))
        radius_m = float(np.linalg.norm(high - low)) / 2
        self._casters = Casters(mesh.vertices, mesh.faces[: self._first_face[-2]], (low + high) / 2, radius_m)
        self._sky = Sky(self._casters, rng)

    def view(self, rng: np.random.Generator) -> View:
        """From a random camera, under random light."""
        camera = self._draw_camera(rng)
        points = project(self._mesh.vertices, camera)
        raster = rasterize(points, self._mesh.faces, camera.width, camera.height)
        depth_m = np.divide(1, raster.nearness, out=np.zeros_like(raster.nearness), where=raster.faces >= 0)
        instances = self._instances.take(raster.faces)
        silhouettes = [self._silhouette(points, index) for index in range(self._count)]
        surface = shading.surfaces(self._mesh, points, raster.faces.ravel(), camera.width)
        rgb = photograph(surface, instances.ravel() < self._count, camera, self._casters, self._sky, rng)
        return View(camera, rgb, depth_m, instances, silhouettes)

    def _fitting_distance_m(self) -> float:
        radius_m = max(float(np.linalg.norm(self._subject[1] - self._subject[0])) / 2, 0.005)
        # An image that is much wider than it is high crops the objects, and is not mostly room.
        half_side_px = max(min(self._lens[:2]), 0.6 * max(self._lens[:2])) / 2
        return radius_m * self._lens.focal_px / half_side_px

    def _draw_camera(self, rng: np.random.Generator) -> Camera:
        (low, high), tried = self._subject, []
        for attempt in range(_CANDIDATES):
            target = (low + high) / 2 + rng.uniform(-0.12, 0.12, 3) * (high - low)
            # A shelf is seen into only from low down.
            elevation = math.radians(rng.uniform(20, 80) if attempt % 2 == 0 else rng.uniform(3, 35))
            offset = rng.uniform(*_ZOOM) * self._fitting_distance_m() * direction(rng.uniform(0, math.tau), elevation)
            camera = self._lens.aimed(target + offset, target, rng.normal(0, 0.07))
            tried.append((self._share_in_view(camera), camera))
            if tried[-1][0] >= _CLEAR_SHARE:
                break
        return max(tried, key=lambda trial: trial[0])[1]

    def _share_in_view(self, camera: Camera) -> float:
        small, last = camera.resized(_TRIAL_WIDTH / max(camera[:2])), self._first_face[self._count]
        points = project(self._mesh.vertices, small)
        objects, rest = (rasterize(points, faces, *small[:2]).nearness for faces in np.split(self._mesh.faces, [last]))
        return int((objects > rest).sum()) / max(int((objects > 0).sum()), 1)

    def _silhouette(self, points: np.ndarray, index: int) -> Silhouette:
        own, size = points[slice(*self._first_vertex[index : index + 2])].T, np.array(self._lens[:2])
        low, high = -size, 2 * size - 1
        if own[2].min() > 0:
            pixels = np.ascontiguousarray(own[:2]) / own[2]
            low, high = np.floor(pixels.min(1)).clip(low, high), np.ceil(pixels.max(1)).clip(low, high)
        (left, top), (width, height) = map(int, low), map(int, high - low + 1)
        faces = self._mesh.faces[slice(*self._first_face[index : index + 2])]
        return Silhouette(left, top, rasterize(points, faces, width, height, left, top).faces >= 0)


def _bounds(drawables: list[Drawable]) -> np.ndarray:
    axes = np.concatenate([drawable.vertices.T for drawable in drawables], axis=1, dtype=float).copy(order="C")
    return np.array([axes.min(1), axes.max(1)])
