"""Compose a video frame from the first env of a batch."""

from collections.abc import Callable

import numpy as np
from PIL import Image
from torch import Tensor

from common.envs.base import Observation
from stack_cube.config import RenderMode

_HEIGHT = 512
"""The cameras, one above the other, are as high as the wide view."""


def cameras_in(obs: Observation) -> list[str]:
    return [name for name in obs if name.endswith("_rgb")]


def frame(mode: RenderMode, obs: Observation, wide_view: Callable[[], Tensor]) -> np.ndarray:
    parts = [] if mode == "sensors" else [wide_view().cpu().numpy()]
    if mode != "rgb_array":
        images = [Image.fromarray(obs[camera][0].cpu().numpy()) for camera in cameras_in(obs)]
        column = np.vstack([np.asarray(image.resize((_HEIGHT,) * 2, Image.Resampling.NEAREST)) for image in images])
        size = _HEIGHT // len(images) // 16 * 16, _HEIGHT
        parts.append(np.asarray(Image.fromarray(column).resize(size, Image.Resampling.NEAREST)))
    return np.hstack(parts)
