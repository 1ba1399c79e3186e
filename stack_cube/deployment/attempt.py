"""One attempt at the task, on a real arm or a simulated one."""

from pathlib import Path

import imageio.v2 as imageio
import numpy as np

from common.errors import RunError
from stack_cube.deployment.controller import Controller, middle_square, read_images
from stack_cube.deployment.safety import Robot, SafeRobot
from stack_cube.task.rig import ATTEMPT_S

_SEARCH_S = 4.5
"""For how long the cameras may fail to show the objects. An arm that waited would start without warning."""
_VIDEO_PIXELS = 288


class Attempt:
    """`seconds` and the video cover what has happened so far, also after a stop."""

    def __init__(self, controller: Controller, with_video: bool = False) -> None:
        self.controller, self._with_video, self._steps = controller, with_video, 0
        self._frames: list[np.ndarray] = []

    @property
    def seconds(self) -> float:
        return self._steps / self.controller.hz

    def run(self, robot: Robot) -> None:
        """Run until the controller is done or the time is up. Raises `RunError` at any stop."""
        controller, policy, searching_steps = self.controller, self.controller.policy, 0
        controller.reset()
        with SafeRobot(robot, policy.rig, policy.arm) as safe:
            while not controller.done and self.seconds < ATTEMPT_S:
                observation = safe.get_observation()
                safe.send_action(controller(observation))
                self._steps += 1
                if self._with_video:
                    images = read_images(observation, policy.rig)
                    self._frames.append(np.hstack([middle_square(image, _VIDEO_PIXELS).numpy() for image in images]))
                searching_steps = searching_steps + 1 if controller.problem else 0
                if searching_steps >= _SEARCH_S * controller.hz:
                    raise RunError(controller.problem)
                safe.wait()

    def write_video(self, path: Path) -> None:
        if self._frames:
            imageio.mimwrite(path, self._frames, fps=self.controller.hz)
