"""Photographs of one scene in a random room: where the camera goes, and the image and the labels that it gets."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cluttergen.graphics.backdrop import Backdrop
from cluttergen.graphics.patterns import Generator
from cluttergen.graphics.randomization import random_lights, random_response
from common.geometry.colours import srgb_to_linear
from common.graphics.camera import Camera, direction
from common.graphics.camera_response import apply_camera_response
from common.graphics.mesh import Drawable, bounds_of
from common.graphics.renderer import Renderer, Silhouette
from common.graphics.stereo_depth import stereo_depth

_CANDIDATES, _TRIAL_WIDTH, _CLEAR_SHARE = 40, 64, 0.8
"""A camera is drawn again, up to so many times, until the support leaves this share of the objects' pixels in view."""
_LOW_RIM_M = 0.005
"""A support that rises no more than this above the objects' lowest point cannot hide them."""
_SIDES = 3
"""Of so many sides at one height and distance, the camera takes that from which the objects hide one another least."""
_ZOOM = 0.8, 1.25
"""A camera's distance, over that at which the objects just fit."""
_ELEVATION_DEG = 12, 32, 88
"""The lowest, the commonest and the highest."""


class LabelledImage(NamedTuple):
    camera: Camera
    rgb: np.ndarray
    depth_m: np.ndarray
    """z at each pixel's centre, or 0."""
    instances: np.ndarray
    """The labelled object at each pixel's centre. Everything else has a higher number."""
    silhouettes: list[Silhouette]


class Photographer:
    def __init__(
        self,
        labelled: Sequence[list[Drawable]],
        distractors: Sequence[list[Drawable]],
        support: list[Drawable],
        backdrop: Backdrop,
        camera: Camera,
        is_fixed: bool,
    ) -> None:
        """All is in the world's frame. Unless it `is_fixed`, only the camera's intrinsics are used."""
        self._camera, self._is_fixed = camera, is_fixed
        self._labelled, self._count = len(labelled), len(labelled) + len(distractors)
        things = list(itertools.chain(*labelled, *distractors))
        self._subject, bounds = bounds_of(things or support), bounds_of([*things, *support])
        self._is_open = not things or bounds_of(support)[1, 2] < self._subject[0, 2] + _LOW_RIM_M
        centre = self._subject.mean(0)
        distance_m = np.linalg.norm(camera.position - centre) if is_fixed else _ZOOM[1] * self._fitting_distance_m()
        reach_m = float(distance_m + np.linalg.norm(bounds[1] - bounds[0]) / 2 + np.abs(centre - bounds.mean(0)).sum())
        lowest_m = min(self._subject[0, 2], camera.position[2] if is_fixed else math.inf)
        self._renderer = Renderer([*labelled, *distractors, support], backdrop.room(bounds, reach_m, lowest_m))
        top = support[0]
        self._ground_albedo = srgb_to_linear(top.mipmaps[-1].mean((0, 1)) / 255) if top.mipmaps else top.paints.mean(0)

    def take(self, rng: Generator, depth_noise: bool = False) -> LabelledImage:
        camera = self._camera if self._is_fixed else self._random_camera(rng)
        frame = self._renderer.frame(camera, *random_lights(camera, self._ground_albedo, rng))
        response = random_response(frame, frame.instances < self._count, rng)
        rgb = apply_camera_response(frame.light, response, int(rng.integers(2**32)))
        depth_m = stereo_depth(frame, camera, rng) if depth_noise else frame.depth_m
        silhouettes = self._renderer.silhouettes(camera, range(self._labelled))
        return LabelledImage(camera, rgb, depth_m, frame.instances, silhouettes)

    def _fitting_distance_m(self) -> float:
        radius_m = max(float(np.linalg.norm(self._subject[1] - self._subject[0])) / 2, 0.005)
        tangents = self._camera.width / self._camera.fx / 2, self._camera.height / self._camera.fy / 2
        # An image that is much wider than it is high crops the objects, and is not mostly room.
        return radius_m / min(max(min(tangents), 0.6 * max(tangents)), 0.6)

    def _random_camera(self, rng: Generator) -> Camera:
        (low, high), tried = self._subject, []
        for attempt in range(_CANDIDATES):
            target = (low + high) / 2 + rng.uniform(-0.12, 0.12, 3) * (high - low)
            # A shelf is seen into only from low down, and a deep bin only from high up.
            elevation = math.radians(rng.uniform(3, 88) if attempt else rng.triangular(*_ELEVATION_DEG))
            distance_m, roll = rng.uniform(*_ZOOM) * self._fitting_distance_m(), rng.normal(0, 0.08)
            offsets = distance_m * direction(rng.uniform(0, math.tau, _SIDES), np.full(_SIDES, elevation)).T
            cameras = [self._camera.aimed(target + offset, target, roll) for offset in offsets]
            small = [camera.resized(_TRIAL_WIDTH / max(camera[:2])) for camera in cameras]
            counts = np.array([self._renderer.pixel_counts(camera)[: self._count] for camera in small])
            best = int(np.log1p(counts).sum(1).argmax())
            if self._is_open:
                return cameras[best]
            unhidden = self._renderer.pixel_counts(small[best], self._count).sum()
            tried.append((counts[best].sum() / max(unhidden, 1), cameras[best]))
            if tried[-1][0] >= _CLEAR_SHARE:
                break
        return max(tried, key=lambda trial: trial[0])[1]
