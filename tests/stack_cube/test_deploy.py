"""The controller, its limits, and `deploy` on the rehearsal."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

import stack_cube
from common.errors import RunError, UserError
from stack_cube import deploy, export
from stack_cube.assets.arm_model import JOINTS
from stack_cube.assets.built_in import built_in_arm
from stack_cube.assets.chain import Chain
from stack_cube.deployment import Controller, calibration, motion
from stack_cube.deployment.controller import KEYS, Units, middle_square
from stack_cube.deployment.rig_fit import MARKS_M
from stack_cube.deployment.safety import SafeRobot
from stack_cube.deployment.silhouettes import CORNERS, expected_silhouettes, seen_silhouette
from stack_cube.models.rig.servoing import MEMORY_SIZE, Memory
from stack_cube.sim import vulkan
from stack_cube.sim.desk.webcams import Webcams
from stack_cube.task.rig import Joints, Rig, RigObjects

RAISED, FOLDED = (0, -46, 46, 52, 0, 36), (10, -104, 96, 55, -30, 1)


class IdealRobot:
    """Its joints reach each command at once, unless they are `stuck`. Its cameras show noise, unless `frozen`."""

    def __init__(self, positions=RAISED):
        self.positions, self.sent, self.stuck, self.frozen = dict(zip(KEYS, positions, strict=True)), [], False, False
        self._rng = np.random.default_rng(0)

    def get_observation(self):
        images = self._rng.integers(120, 121 if self.frozen else 124, (2, 48, 64, 3), np.uint8)
        return self.positions | {"front": images[0], "wrist": images[1]}

    def send_action(self, action):
        self.sent.append([action[key] for key in KEYS])
        self.positions = self.positions if self.stuck else action

    def wait(self):
        pass


class MarkedDesk(IdealRobot):
    """The cubes lie on the marks of `--check`, and the joints read `offsets_deg` at their true zeros."""

    def __init__(self, offsets_deg):
        super().__init__(np.add(RAISED, offsets_deg).tolist())
        self.units = Units(Rig().changed(joints={"offsets_deg": dict(zip(JOINTS, offsets_deg, strict=True))}))
        self._webcams = Webcams(Rig(), built_in_arm(), RigObjects(), 128)
        self._desk = self._webcams.bare_desks(self._rng, 1)

    def get_observation(self):
        # Only the images of an arm that stands still are used, so the others are not drawn.
        if len(self.sent) < 12 or self.sent[-12] != self.sent[-1]:
            return super().get_observation()
        cubes = [(*mark, 0.015, 1, 0, 0, 0, 1) for mark in MARKS_M]
        scene = np.concatenate([self.units.to_angles(torch.tensor(self.sent[-1])).numpy(), *cubes])
        front, wrist = self._webcams.images(scene[None], self._desk, self._rng)[0].numpy()
        return self.positions | {"front": front, "wrist": wrist}


@pytest.fixture(scope="module")
def controller():
    return Controller()


def test_the_controller_loads_no_simulator():
    heavy = "{'lerobot', 'mujoco', 'sapien', 'mani_skill', 'pybullet'}"
    subprocess.run(
        [sys.executable, "-c", f"import sys, stack_cube.deployment; assert not {heavy} & set(sys.modules)"], check=True
    )


def test_it_unfolds_gently_and_waits_while_it_sees_no_cubes(controller):
    robot = IdealRobot(FOLDED)
    controller.reset()
    for _ in range(80):
        robot.send_action(controller(robot.get_observation()))
    assert np.abs(np.diff([FOLDED, *robot.sent], axis=0)).max() <= 4.5 + 1e-3
    assert robot.sent[-1] == pytest.approx(RAISED, abs=5)
    assert (controller.phase, controller.done) == ("home", False)
    assert "blank image" in controller.problem


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"wrist": None}, "no 'wrist'"),
        ({"gripper.pos": None}, "no 'gripper.pos'"),
        ({"elbow_flex.pos": float("nan")}, "one number"),
        ({"front": np.zeros((3, 48, 64), np.uint8)}, r"\(3, 48, 64\)"),
        ({"front": np.zeros((48, 64, 3))}, "float64"),
    ],
)
def test_a_wrong_observation_is_named(controller, change, message):
    observation = IdealRobot().get_observation() | change
    with pytest.raises(UserError, match=message):
        controller({key: value for key, value in observation.items() if value is not None})


def test_units_are_lerobots_less_the_offsets():
    units, positions = Units(Rig(joints=Joints(offsets_deg={"wrist_roll": 10}))), torch.tensor([90.0, 0, 0, 0, 10, 100])
    assert units.to_angles(positions).rad2deg().tolist() == pytest.approx([90, 0, 0, 0, 0, 100], abs=1e-4)
    assert units.to_angles(0 * positions).rad2deg()[5] == pytest.approx(-10)
    assert torch.allclose(units.to_positions(units.to_angles(positions)), positions, atol=1e-4)


@pytest.mark.parametrize("shape", [(480, 640), (91, 61)])
def test_the_policy_sees_the_middle_square(shape):
    image, (top, left) = torch.zeros(*shape, 3, dtype=torch.uint8), [(side - min(shape)) // 2 for side in shape]
    image[top : top + min(shape), left : left + min(shape)] = 200
    assert torch.equal(middle_square(image, 96), torch.full((96, 96, 3), 200, dtype=torch.uint8))


def drive(robot, goal, steps=60):
    with SafeRobot(robot, Rig(), built_in_arm()) as safe:
        for _ in range(steps):
            safe.get_observation()
            safe.send_action(dict(zip(KEYS, goal, strict=True)))


def test_a_jump_is_slowed_and_stopped_at_the_workspace():
    robot = IdealRobot()
    with pytest.raises(RunError, match="outside the rig's"):
        drive(robot, (110, *RAISED[1:]))
    pans = np.array(robot.sent)[:, 0]
    assert np.diff(pans).max() == pytest.approx(4.5, abs=1e-3)
    assert 30 < pans[-1] < 80


@pytest.mark.parametrize("action", [(0, 0, -1, 1, -1), (1, 1, 1, -1, 1), (-1, -1, -1, 0, -1)])
@pytest.mark.parametrize("stuck", [False, True])
def test_no_action_leaves_the_workspace_or_strains_a_blocked_arm(controller, action, stuck):
    motion, limits = controller.policy.motion, Rig().limits
    servoing, angles = motion.servoing, torch.tensor([[0, -0.2, 0.3, 1.3, 0, 0.2]])
    memory = Memory.unpack(torch.zeros(1, MEMORY_SIZE))
    for _ in range(80):
        memory = servoing.remember(memory, angles)._replace(phase=torch.ones(1))
        arm = servoing.locate(memory)
        memory = servoing.follow(memory, arm, motion.move_by(memory, arm, torch.tensor([action]).float()))
        angles = angles if stuck else memory.plans[:, 2]
    assert (arm.planned[0] - arm.planned[0].clamp(*torch.tensor([limits.lower_m, limits.upper_m]))).norm() < 0.002
    if stuck:
        assert (arm.planned - arm.measured).abs().max() < 0.035
        assert angles[0, 5] - memory.command[0, 5] < 0.061


def test_a_blocked_joint_is_relieved():
    robot = IdealRobot()
    robot.stuck = True
    with pytest.raises(RunError, match="gripper does not follow"):
        drive(robot, (*RAISED[:5], 0))
    assert robot.sent[-2][5] == pytest.approx(0, abs=1e-3)
    assert robot.sent[-1][5] > 32


def test_a_frozen_camera_or_a_command_that_is_no_number_stops_it():
    robot = IdealRobot()
    with pytest.raises(RunError, match="not a number"):
        drive(robot, (float("nan"), *RAISED[1:]))
    assert robot.sent == [pytest.approx(RAISED, abs=1e-3)]
    robot.frozen = True
    with pytest.raises(RunError, match="'front' has shown the same image"):
        drive(robot, RAISED, 11)


def test_the_check_finds_the_joints_zeros_and_keeps_the_roll_from_its_stops(controller):
    roll_deg = 95
    robot = MarkedDesk(true_deg := [5, -6, 4, 7, roll_deg, 0])
    fitted = calibration.RigCheck(controller.policy).run(robot)
    assert np.degrees(fitted.joints.offsets_rad) == pytest.approx(true_deg, abs=2)
    sent, chain = torch.tensor(robot.sent), Chain(built_in_arm())
    assert (sent[:, 4] - roll_deg).abs().max() < 100
    assert sent[:, 4].abs().max() <= 170.01
    assert chain.tool(chain(robot.units.to_angles(sent)))[:, 2].min() > 0.04


def test_the_check_refuses_a_roll_that_is_half_a_turn_off_without_turning_it(controller):
    robot = MarkedDesk([0, 0, 0, 0, 160, 0])
    with pytest.raises(UserError, match=r"wrist_roll's zero is about 1[56]\d° off"):
        calibration.RigCheck(controller.policy).run(robot)
    assert np.ptp(np.array(robot.sent)[:, 4]) < 1


def test_the_roll_is_never_sent_across_its_encoders_wrap(controller):
    near_the_wrap = Controller(controller.policy.on_rig(Rig().changed(joints={"offsets_deg": {"wrist_roll": 175}})))
    with pytest.raises(UserError, match="wrist_roll reads -175°"):
        near_the_wrap(IdealRobot((*RAISED[:4], -175, 36)).get_observation())
    robot = IdealRobot((*RAISED[:4], 150, 36))
    for _ in range(20):
        robot.send_action(near_the_wrap(robot.get_observation()))
    assert robot.sent[-1][4] == pytest.approx(170, abs=0.5)


@pytest.mark.parametrize("start", [FOLDED, RAISED, (15, 0, 15, 75, 60, 20), (-15, 25, -18, 78, 0, 20)])
def test_folding_lifts_the_hand_before_it_draws_it_in(start):
    robot, chain = IdealRobot(start), Chain(built_in_arm())
    motion.fold(robot, Rig(), built_in_arm())
    tool = chain.tool(chain(Units(Rig()).to_angles(torch.tensor([start, *robot.sent]))))
    heights, drawn_in = tool[:, 2], (tool - tool[0])[:, :2].norm(dim=1) > 0.02
    assert (heights[drawn_in] > 0.05).all()
    assert heights.min() >= min(heights[0] - 0.001, 0.05)
    assert robot.sent[-1] == pytest.approx([start[0], -97, 90, 54, *start[4:]], abs=3)


def test_a_rehearsed_rig_drives_no_real_arm(tmp_path, mistake):
    (path := tmp_path / "rig.toml").write_text(Rig(rehearsed=True).as_toml())
    assert "simulated desk" in mistake(deploy.main, "--port", tmp_path / "port", "--rig", path)
    assert "simulated desk" in mistake(export.main, "--rig", path, "--out", tmp_path / "controller.onnx")
    with pytest.raises(UserError, match="simulated desk"):
        Controller(rig=path)


def test_a_broken_sapien_is_not_blamed_on_vulkan(monkeypatch, tmp_path):
    (tmp_path / "sapien.py").write_text("raise ImportError('libX11.so.6: cannot open shared object file')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.delenv(vulkan._CHECKED, raising=False)
    with pytest.raises(UserError, match=r"SAPIEN cannot be imported .*libX11"):
        vulkan.require_vulkan()


def test_a_silhouette_spans_a_cubes_shaded_faces_but_not_the_images_edge():
    image, rough = np.full((100, 100, 3), 120, np.uint8), np.array([0.23, -0.08, np.log(4 * 0.4)])
    image[35:45, 50:70], image[45:55, 50:70] = (220, 40, 40), (110, 15, 15)
    assert seen_silhouette(image, rough) == pytest.approx([0.2, -0.1, 0.4])
    assert expected_silhouettes(0.4 * CORNERS[:, :2] + (0.2, -0.1)) == pytest.approx([0.2, -0.1, 0.4])
    assert np.isnan(seen_silhouette(np.roll(image, 30, 1), np.add(rough, (0.6, 0, 0)))).all()


def test_the_onnx_file_acts_as_the_controller_does(controller, tmp_path):
    export.main(["--rig", "standard", "--out", str(tmp_path / "controller.onnx")])
    session, robot = onnxruntime.InferenceSession(tmp_path / "controller.onnx"), IdealRobot()
    assert json.loads(session.get_modelmeta().custom_metadata_map["position_keys"]) == list(KEYS)
    webcams, rng = Webcams(Rig(), built_in_arm(), RigObjects(), 96), np.random.default_rng(0)
    memory = np.zeros(session.get_inputs()[3].shape, np.float32)
    cubes = [(*mark, 0.015, 1, 0, 0, 0, 1) for mark in MARKS_M]
    controller.reset()
    for _ in range(30):
        positions = np.array(list(robot.positions.values()), np.float32)
        scene = np.concatenate([Units(Rig()).to_angles(torch.from_numpy(positions)).numpy(), *cubes])[None]
        squares = webcams.images(scene, webcams.nominal_desk(), rng)[0].numpy().repeat(5, 1).repeat(5, 2)
        front, wrist = np.pad(squares, ((0, 0), (0, 0), (80, 80), (0, 0)))
        inputs = {"base_rgb": front, "wrist_rgb": wrist, "positions": positions, "memory": memory}
        action, done, memory = session.run(None, inputs)
        robot.send_action(controller(robot.positions | {"front": front, "wrist": wrist}))
        assert (action.tolist(), done) == (pytest.approx(robot.sent[-1], abs=0.5), False)
    assert controller.phase not in ("home", "look")


def test_a_rehearsal_stacks_even_if_maniskill_has_imported_mujoco(monkeypatch):
    monkeypatch.delenv("MUJOCO_GL", raising=False)
    if subprocess.run([sys.executable, "-c", "import mujoco.egl; mujoco.egl.GLContext(8, 8)"]).returncode:
        pytest.skip("needs EGL")
    program = "import mujoco; from stack_cube import deploy; deploy.main()"
    finished = subprocess.run([sys.executable, "-c", program, "--rehearse", "--json"], capture_output=True, text=True)
    summary = json.loads(finished.stdout)
    assert (summary["success_rate"], summary["safety_stops"]) == (1, 0)


def test_mistakes(mistake):
    assert "--port" in mistake(deploy.main)
    assert "no rig file" in mistake(deploy.main, "--rehearse", "--rig", "absent.toml")
    plain = Path(stack_cube.__file__).parent / "pretrained/policy.pt"
    assert "without --rig" in mistake(deploy.main, "--rehearse", "--checkpoint", plain)
