"""A real SO-101, through LeRobot."""

import contextlib
import importlib.util
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from common.errors import RunError, UserError
from stack_cube.task.rig import RECALIBRATE_ROLL, Rig, Webcam
from stack_cube.task.rules import CONTROL_HZ

_FULL_TURN_COUNTS = 4095
_WRAP_MARGIN_COUNTS = 45
"""A servo that holds a position this near to its encoder's wrap could slip across, and would then go right round."""
_ANSWER_S = 0.01
"""All six servos have answered a read within this time."""


def require_lerobot(purpose: str) -> None:
    if importlib.util.find_spec("lerobot") is None:
        raise UserError(f'{purpose} needs LeRobot; run `pip install ".[lerobot]"` under Python 3.12')


class Follower:
    """LeRobot's robot, on the control loop's clock. Making one reads the calibration file, and touches no hardware."""

    def __init__(self, rig: Rig, port: str, robot_id: str, with_cameras: bool = True) -> None:
        require_lerobot("a real arm, unlike --rehearse,")
        from lerobot.robots.so_follower import SO101Follower, SO101FollowerConfig

        base, wrist = rig.cameras.both
        if with_cameras and base.index_or_path == wrist.index_or_path:
            raise UserError(
                f"both cameras have the index_or_path {base.index_or_path}; give each its own in the rig file"
            )
        cameras = {camera.key: _camera_config(camera) for camera in rig.cameras.both if with_cameras}
        config = SO101FollowerConfig(
            port=port, id=robot_id, cameras=cameras, use_degrees=True, disable_torque_on_disconnect=False
        )
        self._robot, self._due = SO101Follower(config), time.monotonic()
        if not self._robot.calibration:
            raise UserError(f"the arm has no calibration named {robot_id!r}; check --id, or run lerobot-calibrate")

    @property
    def gripper_travel_deg(self) -> float:
        gripper = self._robot.calibration["gripper"]
        travel_deg = round((gripper.range_max - gripper.range_min) * 360 / _FULL_TURN_COUNTS, 1)
        if not 60 <= travel_deg <= 200:
            raise UserError(
                f"the calibration gives the gripper {travel_deg:.0f}° of travel, where it has about 125°; "
                "run lerobot-calibrate again, and open and close the gripper fully"
            )
        return travel_deg

    @contextlib.contextmanager
    def connected(self) -> Iterator["Follower"]:
        """The torque stays on afterwards, since the arm would otherwise fall on its tower.

        This replaces LeRobot's `connect`, which turns the torque on while the servos still have their old goals.
        """
        robot = self._robot
        try:
            with _explained("cannot reach the servos", "check --port, and the arm's power"):
                robot.bus.connect()
                is_calibrated = robot.is_calibrated
            if not is_calibrated:
                raise UserError(
                    f"the servos do not have the calibration {robot.id!r}; check --id, or run lerobot-calibrate"
                )
            for key, camera in robot.cameras.items():
                cure = "check its entries in the rig file, or plug it into another USB port than the other camera"
                with _explained(f"the camera {key!r} gives no image", cure):
                    camera.connect()
            with _explained("cannot start the servos", "check the arm's cables and power"):
                self._hold_present_pose()
            self._due = time.monotonic()
            yield self
        finally:
            # `robot.disconnect` refuses once any camera has gone.
            if robot.bus.is_connected:
                robot.bus.disconnect(False)
            for camera in robot.cameras.values():
                if camera.is_connected:
                    camera.disconnect()

    def get_observation(self) -> dict[str, Any]:
        try:
            return self._robot.get_observation()
        except ConnectionError as error:
            raise RunError(f"the servos or a camera no longer answer ({error}); check the cables and power") from error
        except (TimeoutError, RuntimeError) as error:
            raise RunError(f"a camera has stopped ({error}); check its cable") from error

    def send_action(self, action: dict[str, float]) -> None:
        # Ctrl-C in the middle of a read leaves the SDK's port marked as busy, and it would refuse the command to hold.
        if (port := self._robot.bus.port_handler).is_using:
            time.sleep(_ANSWER_S)
            port.is_using = False
        self._robot.send_action(action)

    def wait(self) -> None:
        # After a late step, start afresh: catching up would send commands faster than the speed limit allows.
        now = time.monotonic()
        self._due = max(self._due + 1 / CONTROL_HZ, now)
        time.sleep(self._due - now)

    def release(self) -> None:
        """Turn the torque off."""
        with _explained("cannot release the servos", "switch the power off"):
            self._robot.bus.disable_torque(num_retry=5)

    def _hold_present_pose(self) -> None:
        bus, gain = self._robot.bus, self._robot.config.position_p_coefficient
        is_configured = all(
            bus.read("Torque_Enable", motor) and bus.read("P_Coefficient", motor) == gain for motor in bus.motors
        )
        present = bus.sync_read("Present_Position", normalize=False, num_retry=2)
        if not _WRAP_MARGIN_COUNTS < present["wrist_roll"] < _FULL_TURN_COUNTS - _WRAP_MARGIN_COUNTS:
            raise UserError(f"wrist_roll is half a turn from its zero, where its encoder wraps; {RECALIBRATE_ROLL}")
        # One by one, since only these writes are acknowledged.
        for motor, position in present.items():
            bus.write("Goal_Position", motor, position, normalize=False, num_retry=2)
        # Configuring drops the torque for a moment, which an arm that an earlier run left raised would not survive.
        if not is_configured:
            self._robot.configure()


def _camera_config(camera: Webcam) -> Any:
    from lerobot.cameras.configs import Cv2Backends
    from lerobot.cameras.opencv import OpenCVCameraConfig

    source = camera.index_or_path
    # Left to choose, OpenCV opens /dev/video0 through FFmpeg, which cannot set the image's size.
    is_v4l2 = sys.platform == "linux" and (isinstance(source, int) or source.startswith("/dev/"))
    return OpenCVCameraConfig(
        index_or_path=Path(source) if isinstance(source, str) else source,
        fps=camera.fps,
        width=camera.width,
        height=camera.height,
        fourcc=camera.fourcc or None,
        backend=Cv2Backends.V4L2 if is_v4l2 else Cv2Backends.ANY,
    )


@contextlib.contextmanager
def _explained(problem: str, cure: str) -> Iterator[None]:
    """LeRobot reports hardware by `ConnectionError`, `TimeoutError` and `RuntimeError`, in several lines."""
    try:
        yield
    except (OSError, RuntimeError) as error:
        raise UserError(f"{problem} ({' '.join(str(error).split())}); {cure}") from error
