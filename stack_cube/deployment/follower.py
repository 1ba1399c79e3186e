"""A real SO-101, through LeRobot."""

import contextlib
import importlib.util
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from common.errors import RunError, UserError
from stack_cube.task.rig import Rig
from stack_cube.task.rules import CONTROL_HZ


class Follower:
    """LeRobot's robot, on the control loop's clock."""

    def __init__(self, robot: Any) -> None:
        self._robot, self._due = robot, time.monotonic()

    def get_observation(self) -> dict[str, Any]:
        try:
            return self._robot.get_observation()
        except (TimeoutError, RuntimeError) as error:
            raise RunError(f"a camera has stopped ({error}); check its cable") from error

    def send_action(self, action: dict[str, float]) -> None:
        self._robot.send_action(action)

    def wait(self) -> None:
        # After a late step, start afresh: catching up would send commands faster than the speed limit allows.
        now = time.monotonic()
        self._due = max(self._due + 1 / CONTROL_HZ, now)
        time.sleep(self._due - now)


def require_lerobot() -> None:
    if importlib.util.find_spec("lerobot") is None:
        raise UserError(
            'a real arm needs LeRobot; run `pip install ".[lerobot]"` under Python 3.12, or try --rehearse without one'
        )


@contextlib.contextmanager
def connect(rig: Rig, port: str, robot_id: str) -> Iterator[Follower]:
    """The torque stays on afterwards, since the arm would otherwise fall on its tower."""
    from lerobot.cameras.opencv import OpenCVCameraConfig
    from lerobot.robots.so_follower import SO101Follower, SO101FollowerConfig

    cameras = {
        camera.key: OpenCVCameraConfig(
            index_or_path=Path(source) if isinstance(source := camera.index_or_path, str) else source,
            fps=camera.fps,
            width=camera.width,
            height=camera.height,
        )
        for camera in rig.cameras.both
    }
    config = SO101FollowerConfig(
        port=port, id=robot_id, cameras=cameras, use_degrees=True, disable_torque_on_disconnect=False
    )
    robot = SO101Follower(config)
    try:
        try:
            robot.connect(calibrate=False)
        except (ConnectionError, RuntimeError) as error:
            cause = " ".join(str(error).split())
            raise UserError(f"cannot connect ({cause}); check --port, and the cameras in the rig file") from error
        if not robot.is_calibrated:
            raise UserError(f"the arm has no calibration named {robot_id!r}; check --id, or run lerobot-calibrate")
        yield Follower(robot)
    finally:
        # `robot.disconnect` refuses once any camera has gone.
        if robot.bus.is_connected:
            robot.bus.disconnect(False)
        for camera in robot.cameras.values():
            if camera.is_connected:
                camera.disconnect()
