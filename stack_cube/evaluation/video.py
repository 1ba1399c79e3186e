"""Compose a video frame from the first env of a batch."""

from collections.abc import Callable

import numpy as np
from PIL import Image
from torch import Tensor

from common.envs.base import Observation
from stack_cube.config import RenderMode
from stack_cube.models.camera_policy import CAMERAS

_CAMERA_PIXELS = 256
"""The two cameras, one above the other, are as high as the wide view."""


def frame(mode: RenderMode, obs: Observation, wide_view: Callable[[], Tensor]) -> np.ndarray:
    parts = [] if mode == "sensors" else [wide_view().cpu().numpy()]
    if mode != "rgb_array":
        images = [Image.fromarray(obs[camera][0].cpu().numpy()) for camera in CAMERAS]
        enlarged = [image.resize((_CAMERA_PIXELS,) * 2, Image.Resampling.NEAREST) for image in images]
        parts.append(np.vstack([np.asarray(image) for image in enlarged]))
    return np.hstack(parts)
