"""Record the first env of a batch to a video."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import imageio.v2 as imageio
from torch import Tensor

from common.envs.base import Step, VecEnv, Wrapper
from common.storage.files import make_folder
from stack_cube.config import RenderMode
from stack_cube.evaluation.video import cameras_in, frame
from stack_cube.task.rules import CONTROL_HZ


class VideoRecorder(Wrapper):
    """Training envs, whose steps can be written to a video."""

    def __init__(self, env: VecEnv, mode: RenderMode) -> None:
        super().__init__(env)
        self._mode = mode
        self._video: Any = None

    @contextlib.contextmanager
    def recording(self, path: Path | None) -> Iterator[None]:
        """With None, record nothing."""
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
            # A teacher's envs take no images.
            mode = self._mode if cameras_in(step.obs) else "rgb_array"
            self._video.append_data(frame(mode, step.obs, lambda: self.call("wide_view")[0]))
        return step
