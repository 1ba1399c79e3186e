"""Depth as an active stereo camera, such as a RealSense, measures it."""

import numpy as np
from PIL import Image

from common.graphics.camera import Camera
from common.graphics.renderer import Frame

_BASELINE_M = 0.05
_DISPARITY_NOISE_PX, _DISPARITY_STEPS = 0.08, 32
"""At a focal length of `_FOCAL_PX`: the matcher's error, and the parts of a pixel that it resolves."""
_FOCAL_PX = 600.0
_NEAREST_M = 0.15
_EDGE_WOBBLE_PX = 0.8
_STEEPEST_COSINE = 0.17


def stereo_depth(frame: Frame, camera: Camera, rng: np.random.Generator) -> np.ndarray:
    """[rows, columns] in metres, and 0 in the holes. The error grows with the square of the distance."""
    (height, width), (positions, normals, albedos, finishes) = frame.depth_m.shape, frame.surfaces
    pixel, (rows, columns) = camera.fx / _FOCAL_PX, np.indices(frame.depth_m.shape, np.float32)

    def blotches(size_px: float) -> np.ndarray:
        """Smooth noise whose standard deviation is about 1."""
        knots = rng.standard_normal([int(side / max(size_px * pixel, 1)) + 2 for side in (height, width)], np.float32)
        return 1.15 * np.asarray(Image.fromarray(knots).resize((width, height), Image.Resampling.BICUBIC))

    disparity = camera.fx * _BASELINE_M / np.where(frame.depth_m > 0, frame.depth_m, np.inf)
    # The second camera, to the right, cannot see a point if something nearer covers it or it is out of the image.
    shifted = columns - disparity
    is_hidden = (shifted < 0) | (np.minimum.accumulate(shifted[:, ::-1], axis=1)[:, ::-1] < shifted - 0.5 * pixel)
    # The projected pattern returns too faintly from what is steep or black, and from polished metal unless it is
    # seen head on.
    rays = camera.position.astype(np.float32) - positions
    facing = np.einsum("ijk,ijk->ij", rays, normals) / np.sqrt(np.einsum("ijk,ijk->ij", rays, rays) + 1e-12)
    polish = finishes[..., 0] * (1 - finishes[..., 1]) ** 2
    brightness = np.minimum(np.sqrt(albedos @ np.full(3, 1 / 3, np.float32)) / 0.2, 1)
    signal = facing * brightness * (1 - polish * (1 - facing**8))
    is_faint = signal * np.exp(0.3 * blotches(6)) < _STEEPEST_COSINE
    is_lost = is_hidden | is_faint | (frame.depth_m < _NEAREST_M)

    error = _DISPARITY_NOISE_PX * (0.85 * blotches(7) + 0.5 * blotches(2)) / np.sqrt(signal.clip(0.2))
    measured = np.round((disparity / pixel + error) * _DISPARITY_STEPS) / _DISPARITY_STEPS
    depth_m = np.where(is_lost | (measured <= 0), 0, _FOCAL_PX * _BASELINE_M / measured.clip(1e-6))
    # A matching window straddles an edge, so outlines wander.
    wobbled = (np.rint(axis + _EDGE_WOBBLE_PX * pixel * blotches(5)).astype(int) for axis in (rows, columns))
    return depth_m[next(wobbled).clip(0, height - 1), next(wobbled).clip(0, width - 1)]
