"""Videos of the first env of a batch."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import imageio.v2 as imageio
import numpy as np
from PIL import Image
from torch import Tensor

from common.envs.base import Observation, Step, VecEnv, Wrapper
from common.files import make_folder
from stack_cube.config import RenderMode
from stack_cube.models import CAMERAS
from stack_cube.task import CONTROL_HZ

_CAMERA_PIXELS = 256
"""The two cameras, one above the other, are as high as the wide view."""


def frame(mode: RenderMode, obs: Observation, wide_view: Callable[[], Tensor]) -> np.ndarray:
    parts = [] if mode == "sensors" else [wide_view().cpu().numpy()]
    if mode != "rgb_array":
        pictures = [Image.fromarray(obs[camera][0].cpu().numpy()) for camera in CAMERAS]
        enlarged = [picture.resize((_CAMERA_PIXELS,) * 2, Image.Resampling.NEAREST) for picture in pictures]
        parts.append(np.vstack([np.asarray(picture) for picture in enlarged]))
    return np.hstack(parts)


class Filmed(Wrapper):
    """Training envs, whose steps can be written to a video."""

    def __init__(self, env: VecEnv, mode: RenderMode) -> None:
        super().__init__(env)
        self._mode = mode
        self._video: Any = None

    @contextlib.contextmanager
    def filming(self, path: Path | None) -> Iterator[None]:
        """With None, film nothing."""
        if path is not None:
            self._video = imageio.get_writer(make_folder(path.parent) / path.name, fps=CONTROL_HZ)
        try:
            yield
        finally:
            if self._video is not None:
                self._video.close()
            self._video = None

    def step(self, actions: Tensor) -> Step:
        step = self.env.step(actions)
        if self._video is not None:
            # A teacher's envs take no pictures.
            mode = self._mode if CAMERAS[0] in step.obs else "rgb_array"
            self._video.append_data(frame(mode, step.obs, lambda: self.call("wide_view")[0]))
        return step
