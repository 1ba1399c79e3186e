"""Images of one scene: its light, its depth, and which object each pixel shows."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from common.graphics.camera import Camera
from common.graphics.mesh import Drawable, Mesh, bounds_of
from common.graphics.rasterizer import project, rasterize
from common.graphics.shading import Environment, shade
from common.graphics.shadows import AmbientOcclusion, Casters, ShadowMap
from common.graphics.surfaces import Surfaces, average_samples, choose_samples, sample_surfaces

_PENUMBRA_TAPS = 12


class Lamp(NamedTuple):
    """A point light. Its distance and the width of its penumbras are in radii of the scene."""

    towards: np.ndarray
    colour: np.ndarray
    """Linear. At 1, a white surface that faces the lamp from the scene's centre sends back 1."""
    distance: float = 4.0
    penumbra: float = 0.004


class Frame(NamedTuple):
    """Arrays [rows, columns, ...]. Only `light` is smoothed: the others hold exactly at each pixel's centre."""

    light: np.ndarray
    """Linear RGB. It is white where there is nothing."""
    depth_m: np.ndarray
    """z, or 0 where there is nothing."""
    instances: np.ndarray
    """The object's place in the renderer's list. The backdrop, and nothing, come after the last."""
    surfaces: Surfaces


class Silhouette(NamedTuple):
    """An object drawn alone, in a window that reaches up to one image beyond each edge."""

    left: int
    top: int
    mask: np.ndarray


class Renderer:
    """Holds objects in the world's frame, and a backdrop that casts no shadows."""

    def __init__(self, objects: Sequence[Sequence[Drawable]], backdrop: Sequence[Drawable] = ()) -> None:
        groups, parts = [*objects, backdrop], list(itertools.chain(*objects))
        self._mesh = mesh = Mesh.join([*parts, *backdrop])
        self._first_vertex = np.cumsum([0] + [sum(len(part.vertices) for part in group) for group in groups])
        self._first_face = np.cumsum([0] + [sum(len(part.faces) for part in group) for group in groups])
        # The face -1, which stands for nothing, takes the last entry.
        self._instances = np.append(np.repeat(np.arange(len(groups)), np.diff(self._first_face)), len(objects))
        self._instances = self._instances.astype(np.int32)
        low, high = bounds_of(parts)
        radius_m = float(np.linalg.norm(high - low)) / 2
        self._casters = Casters(mesh.vertices, mesh.faces[: self._first_face[-2]], (low + high) / 2, radius_m)
        self._occlusion = AmbientOcclusion(self._casters)

    def frame(self, camera: Camera, lamps: Sequence[Lamp], environment: Environment) -> Frame:
        mesh, (width, height) = self._mesh, camera[:2]
        points = project(mesh.vertices, camera.projection)
        # Doubling is exact, so at the pixels' centres this raster agrees to the last bit with the silhouettes.
        doubled = project(mesh.vertices, camera.projection * [[2], [2], [1]])
        raster = rasterize(doubled, mesh.faces, 2 * width + 1, 2 * height + 1, -1, -1)
        samples = choose_samples(mesh, raster)
        surfaces = sample_surfaces(mesh, points, samples)

        side = min(max(width, height, 256) * 5 // 4, 3072)
        maps = [
            ShadowMap(self._casters, one.towards, one.distance, side, one.penumbra, _PENUMBRA_TAPS) for one in lamps
        ]
        irradiance = np.array([each.irradiance(surfaces.positions, surfaces.normals) for each in maps])
        sources = np.array([[*each.position, *lamp.colour] for each, lamp in zip(maps, lamps, strict=True)])
        openness = self._occlusion.openness(surfaces, samples, width, height)
        light = shade(surfaces, camera.position, sources, irradiance, environment, openness)
        light[samples.faces < 0] = 1

        inverse_depth, faces = (np.ascontiguousarray(values[1::2, 1::2]) for values in raster)
        depth_m = np.divide(1, inverse_depth, out=np.zeros_like(inverse_depth), where=faces >= 0)
        at_centres = Surfaces(*(values[: width * height].reshape(height, width, -1) for values in surfaces))
        return Frame(average_samples(light, samples, width, height), depth_m, self._instances[faces], at_centres)

    def pixel_counts(self, camera: Camera, first: int | None = None) -> np.ndarray:
        """How many pixels show each object, if only the `first` so many are there."""
        faces, count = self._mesh.faces[: self._first_face[-1 if first is None else first]], len(self._first_face) - 2
        hits = rasterize(project(self._mesh.vertices, camera.projection), faces, camera.width, camera.height).faces
        return np.bincount(self._instances[hits].ravel(), minlength=count)[:count]

    def silhouettes(self, camera: Camera, indices: Sequence[int]) -> list[Silhouette]:
        points, size, found = project(self._mesh.vertices, camera.projection), np.array(camera[:2]), []
        for index in indices:
            own, low, high = points[slice(*self._first_vertex[index : index + 2])], -size, 2 * size - 1
            if own[:, 2].min() > 0:
                pixels = np.ascontiguousarray(own.T[:2]) / own[:, 2]
                low, high = np.floor(pixels.min(1)).clip(low, high), np.ceil(pixels.max(1)).clip(low, high)
            (left, top), (width, height) = map(int, low), map(int, high - low + 1)
            faces = self._mesh.faces[slice(*self._first_face[index : index + 2])] - int(self._first_vertex[index])
            found.append(Silhouette(left, top, rasterize(own, faces, width, height, left, top).faces >= 0))
        return found
