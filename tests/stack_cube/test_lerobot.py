"""`deploy` against LeRobot's own robot, bus and camera classes. Only the registers and the sensors are mocks."""

import json
import time

import numpy as np
import pytest

from stack_cube import deploy
from stack_cube.assets.arm_model import JOINTS

feetech = pytest.importorskip("lerobot.motors.feetech", reason="LeRobot needs Python 3.12 and the lerobot extra")
opencv = pytest.importorskip("lerobot.cameras.opencv.camera_opencv")

TORQUE, GOAL, PRESENT, LOWEST, HIGHEST = 40, 42, 56, 9, 11
"""Addresses in an STS3215."""


class Desk:
    """Six servos that reach their goals at once, and two webcams. `fault` is called after each command."""

    def __init__(self):
        self.registers = {motor: {LOWEST: 1048, HIGHEST: 3048, PRESENT: 2048} for motor in range(1, 7)}
        self.commands, self.fault, self.cameras_work = [], lambda: None, True

    def read(self, address, length, motor, **_):
        return self.registers[motor].get(address, 0), 0, 0

    def write(self, address, length, motor, value, **_):
        self.registers[motor][address] = value
        return 0, 0

    def sync_read(self, address, length, motors, **_):
        return {motor: self.registers[motor][address] for motor in motors}, 0

    def sync_write(self, address, length, values, **_):
        assert address == GOAL
        for motor, value in values.items():
            self.registers[motor][PRESENT] = value
        self.commands.append(list(values.values()))
        self.fault()
        return 0


@pytest.fixture
def desk(monkeypatch, tmp_path):
    desk, rng = Desk(), np.random.default_rng(0)
    for name in ("read", "write", "sync_read", "sync_write"):
        monkeypatch.setattr(feetech.FeetechMotorsBus, f"_{name}", staticmethod(getattr(desk, name)))
    monkeypatch.setattr(feetech.FeetechMotorsBus, "_handshake", lambda bus: None)
    monkeypatch.setattr("scservo_sdk.PortHandler.openPort", lambda port: setattr(port, "is_open", True) or True)
    monkeypatch.setattr("scservo_sdk.PortHandler.closePort", lambda port: setattr(port, "is_open", False))

    class Webcam:
        def __init__(self, *_):
            self.settings = {}
            self.set = lambda name, value: self.settings.update({name: value}) or True
            self.get = lambda name: self.settings.get(name, 0)
            self.isOpened, self.release = lambda: True, lambda: None

        def read(self):
            time.sleep(0.03 if desk.cameras_work else 1.5)
            return True, np.full((480, 640, 3), rng.integers(100, 140), np.uint8)

    monkeypatch.setattr(opencv.cv2, "VideoCapture", Webcam)
    monkeypatch.setattr("lerobot.robots.robot.HF_LEROBOT_CALIBRATION", tmp_path)
    limits = {"drive_mode": 0, "homing_offset": 0, "range_min": 1048, "range_max": 3048}
    (folder := tmp_path / "robots/so_follower").mkdir(parents=True)
    (folder / "follower.json").write_text(json.dumps({name: {"id": n} | limits for n, name in enumerate(JOINTS, 1)}))
    return desk


def run(*flags):
    with pytest.raises(SystemExit) as stop:
        deploy.main(["--port", "mock", *flags])
    return stop.value.code


def test_it_goes_to_the_rest_pose_and_holds_there_at_ctrl_c(desk):
    def interrupt():
        if len(desk.commands) == 45:
            raise KeyboardInterrupt

    desk.fault = interrupt
    assert run() == 130
    degrees = (np.array(desk.commands) - 2048) * 360 / 4095
    assert degrees[-1, :5] == pytest.approx([0, -46, 46, 52, 0], abs=3.5)
    assert (desk.commands[-1][5] - 1048) / 2000 * 110 - 10 == pytest.approx(29.5, abs=1)
    assert np.abs(np.diff(degrees[:, :5], axis=0)).max() < 4.6
    assert len(desk.commands) == 46
    assert all(servo[TORQUE] == 1 for servo in desk.registers.values())


def test_it_stops_when_a_camera_does(desk, capsys):
    desk.fault = lambda: setattr(desk, "cameras_work", False)
    assert run() == 1
    assert "camera" in capsys.readouterr().err.splitlines()[-1]
    assert len(desk.commands) < 16
    assert all(servo[TORQUE] == 1 for servo in desk.registers.values())


def test_an_arm_with_no_calibration_is_not_moved(desk, capsys):
    assert run("--id", "another") == 2
    assert "lerobot-calibrate" in capsys.readouterr().err
    assert not desk.commands
