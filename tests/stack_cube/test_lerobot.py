"""`deploy` and `record` against LeRobot's own classes. `./run test-lerobot` has the environment for these."""

import importlib.util
import itertools
import json
import os
import signal
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import torch

if not os.environ.get("CI") and importlib.util.find_spec("lerobot") is None:
    pytest.skip("LeRobot is not installed; run ./run test-lerobot", allow_module_level=True)

from lerobot.cameras.opencv.camera_opencv import cv2
from lerobot.configs import FeatureType
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from lerobot.policies.act.configuration_act import ACTConfig
from lerobot.policies.act.modeling_act import ACTPolicy
from lerobot.policies.act.processor_act import make_act_pre_post_processors
from lerobot.utils.feature_utils import dataset_to_policy_features

from stack_cube import deploy, record
from stack_cube.assets.arm_model import JOINTS
from stack_cube.deployment import session
from stack_cube.deployment.rehearsal.robot import RehearsalRobot
from stack_cube.task.rig import Rig
from tests.stack_cube.feetech_servos import GAIN, GOAL, TORQUE, Servos

COUNTS_PER_DEG = 4095 / 360
RANGES = [(848, 3248)] * 4 + [(0, 4095), (2000, 3456)]
"""The gripper has 128° of travel, as owners' calibrations do."""
FOLDED = (10, -100, 92, 55, -30, -5)


def counts(degrees):
    return [round(2048 + COUNTS_PER_DEG * angle) for angle in degrees[:5]] + [
        round(2000 + COUNTS_PER_DEG * (degrees[5] + 10))
    ]


def degrees(positions):
    return (np.array(positions) - counts([0] * 6)) / COUNTS_PER_DEG


@pytest.fixture
def webcam(monkeypatch):
    class Webcam:
        """Shows noise. `opened` has every instance, and `frame_s` is the time that an image takes."""

        opened, frame_s = [], 0.03

        def __init__(self, source, backend):
            self.source, self.backend, self.settings, self._rng = source, backend, {}, np.random.default_rng(0)
            self.set = lambda name, value: self.settings.update({name: value}) or True
            self.get = lambda name: self.settings.get(name, 0)
            self.isOpened, self.release = lambda: True, lambda: None
            self.opened.append(self)

        def read(self):
            time.sleep(self.frame_s)
            return True, np.full((480, 640, 3), self._rng.integers(100, 140), np.uint8)

    monkeypatch.setattr(cv2, "VideoCapture", Webcam)
    return Webcam


@pytest.fixture
def servos(monkeypatch, tmp_path, webcam, request):
    """A folded arm that has just been switched on. Its goals are zero, so it jumps if its torque comes on too soon."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("lerobot.robots.robot.HF_LEROBOT_CALIBRATION", tmp_path)
    # On a busy machine the servos' thread can take longer to answer than real servos may.
    monkeypatch.setattr("scservo_sdk.PortHandler.isPacketTimeout", lambda port: port.getTimeSinceStart() > 2000)
    (folder := tmp_path / "robots/so_follower").mkdir(parents=True)
    motors = {
        name: {"id": number, "drive_mode": 0, "homing_offset": 0, "range_min": lowest, "range_max": highest}
        for number, (name, (lowest, highest)) in enumerate(zip(JOINTS, RANGES, strict=True), 1)
    }
    (folder / "follower.json").write_text(json.dumps(motors))
    motors["elbow_flex"]["homing_offset"] = 300
    (folder / "another_arm.json").write_text(json.dumps(motors))
    servos = Servos(counts(getattr(request, "param", FOLDED)), RANGES)
    yield servos
    servos.close()


def run(servos, *flags):
    with pytest.raises(SystemExit) as stop:
        deploy.main(["--port", servos.port, *flags])
    servos.close()
    return stop.value.code


def signal_during_a_read(servos, after_commands, number=signal.SIGINT):
    def interrupt():
        if len(servos.commands) == after_commands:
            time.sleep(0.05)
            signal.pthread_kill(threading.main_thread().ident, number)
            time.sleep(0.1)

    servos.before_answer = interrupt


@pytest.mark.parametrize(("number", "commands"), [(signal.SIGINT, 45), (signal.SIGTERM, 2)])
def test_it_unfolds_without_a_jump_and_holds_at_a_signal(servos, number, commands, caplog):
    signal_during_a_read(servos, commands, number)
    assert run(servos) == 130
    assert np.abs(np.diff(degrees(servos.path), axis=0)).max() < 4.7
    assert len(servos.commands) == commands + 1
    assert "The arm holds" in caplog.text
    assert (servos.bytes(TORQUE), servos.bytes(GAIN)) == ([1] * 6, [16] * 6)
    if commands == 45:
        assert degrees(servos.path[-1])[:5] == pytest.approx([0, -46, 46, 52, 0], abs=5)
        assert degrees(servos.path[-1])[5] == pytest.approx(29.5, abs=0.5)


@pytest.mark.parametrize("servos", [(20, 10, 10, 70, 40, 20)], indirect=True)
def test_parking_needs_no_camera_and_keeps_the_torque_until_the_arm_is_folded(servos, webcam):
    for servo, position in enumerate(servos.path[0], 1):
        for address, value in {GOAL: position, GAIN: 16, TORQUE: 1}.items():
            servos.set(servo, address, value)
    deploy.main(["--port", servos.port, "--park"])
    assert degrees(servos.path[-1]) == pytest.approx([20, -97, 90, 54, 40, 20], abs=3)
    assert np.abs(np.diff(degrees(servos.path), axis=0)).max() < 2
    assert (servos.bytes(TORQUE), servos.torque_drops, webcam.opened) == ([0] * 6, 6, [])


def test_it_stops_when_a_camera_does(servos, webcam, capsys):
    Path("rig.toml").write_text('cameras.base.index_or_path = "/dev/video4"\ncameras.wrist.index_or_path = "2"')
    servos.before_answer = lambda: servos.commands and setattr(webcam, "frame_s", 1.5)
    assert run(servos, "--rig", "rig.toml") == 1
    assert "camera" in capsys.readouterr().err.splitlines()[-1]
    assert len(servos.commands) < 16
    assert servos.bytes(TORQUE) == [1] * 6
    opened = [(camera.source, camera.backend, camera.settings[cv2.CAP_PROP_FOURCC]) for camera in webcam.opened]
    assert opened == [(source, cv2.CAP_V4L2, cv2.VideoWriter_fourcc(*"MJPG")) for source in (Path("/dev/video4"), 2)]


@pytest.mark.parametrize(
    ("servos", "flags", "frame_s", "message"),
    [
        (FOLDED, "--id absent", 0.03, "no calibration named 'absent'"),
        (FOLDED, "--id another_arm", 0.03, "do not have the calibration"),
        (FOLDED, "--rig rehearsed.toml", 0.03, "simulated desk"),
        (FOLDED, "--rig one_camera.toml", 0.03, "both cameras"),
        (FOLDED, "", 1.5, "the camera 'front' gives no image"),
        ((*FOLDED[:4], 178, 0), "--park", 0.03, "wrist_roll is half a turn"),
    ],
    indirect=["servos"],
)
def test_the_torque_stays_off_when_something_is_wrong(servos, webcam, flags, frame_s, message, mistake):
    Path("rehearsed.toml").write_text("rehearsed = true")
    Path("one_camera.toml").write_text("cameras.base.index_or_path = 1")
    webcam.frame_s = frame_s
    assert message in mistake(deploy.main, "--port", servos.port, *flags.split())
    assert (len(servos.path), servos.bytes(TORQUE)) == (1, [0] * 6)


def test_a_gripper_offset_stays_with_the_travel_that_it_was_fitted_with():
    fitted = Rig().changed(joints={"offsets_deg": {"gripper": -4}})
    assert session._with_gripper_travel(fitted, 128, refitting=False) == fitted
    refitted = session._with_gripper_travel(fitted, 128, refitting=True).joints
    assert (refitted.travel_deg, refitted.offsets_deg) == (128, {"gripper": 0})


def test_a_stopped_recording_keeps_its_episodes_and_trains_act(tmp_path, monkeypatch, mistake):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    cameras = {"base": {"key": "top", "width": 128, "height": 96}, "wrist": {"width": 96, "height": 96}}
    (tmp_path / "rig.toml").write_text(Rig().changed(cameras=cameras).as_toml())
    out, replay, calls = tmp_path / "my dataset", RehearsalRobot.replay, itertools.count()
    flags = ["--rig", str(tmp_path / "rig.toml"), "--out", str(out), "--episodes", "3"]

    def one_second(robot, fps):
        yield from itertools.islice(replay(robot, fps), fps)
        if next(calls) == 1:
            # The dataset must be whole now, since the process could also be killed.
            assert LeRobotDataset("test/stack", out, video_backend="pyav").num_episodes == 1
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(RehearsalRobot, "replay", one_second)
    with pytest.raises(SystemExit, match="130"):
        record.main(flags)
    assert "another --seed" in mistake(record.main, *flags, "--seed", "1")
    assert "did not write" in mistake(record.main, "--out", tmp_path)
    record.main(flags)

    future = {"action": [step / 30 for step in range(5)]}
    dataset = LeRobotDataset("test/stack", out, delta_timestamps=future, video_backend="pyav")
    assert (dataset.num_episodes, len(dataset), dataset.fps, dataset.meta.robot_type) == (3, 90, 30, "so_follower")
    assert json.loads((out / "source.json").read_text())["desks"] == [0, 1, 2]
    names = [f"{joint}.pos" for joint in JOINTS]
    assert dataset.features["action"]["names"] == dataset.features["observation.state"]["names"] == names
    last = dataset[89]
    assert (last["episode_index"], last["task"]) == (2, "Stack the red cube on the green cube.")
    assert (last["observation.images.top"].shape, last["observation.images.wrist"].shape) == ((3, 96, 128), (3, 96, 96))
    assert last["observation.images.top"].std() > 0.02
    assert last["observation.state"].tolist() == pytest.approx(dataset[85]["action"][0].tolist(), abs=7)
    assert -100 < last["observation.state"][1] < -10

    features = dataset_to_policy_features(dataset.features)
    config = ACTConfig(
        input_features={key: feature for key, feature in features.items() if feature.type is not FeatureType.ACTION},
        output_features={"action": features["action"]},
        chunk_size=5,
        n_action_steps=5,
        dim_model=32,
        n_heads=2,
        dim_feedforward=32,
        use_vae=False,
        pretrained_backbone_weights=None,
        device="cpu",
    )
    policy, losses = ACTPolicy(config), []
    prepare, _ = make_act_pre_post_processors(config, dataset.meta.stats)
    batch = prepare(torch.utils.data.default_collate([dataset[index] for index in (0, 40, 80)]))
    optimizer = torch.optim.Adam(policy.parameters(), 1e-3)
    for _ in range(6):
        loss, _ = policy(batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0]
