import numpy as np
import pybullet
import pytest
import torch
from scipy.spatial.transform import Rotation

from common.errors import UserError
from common.geometry.axes import Z_UP_FROM
from common.geometry.meshes import read_mesh
from common.geometry.urdf import Urdf
from common.sim.bullet import Client
from stack_cube.assets.arm_model import JOINTS, REST_POSE, TOOL_IN_GRIPPER_M
from stack_cube.assets.built_in import built_in_arm
from stack_cube.assets.from_urdf import load_arm
from stack_cube.assets.kinematics import Kinematics
from stack_cube.sim import vulkan
from stack_cube.task.control import ACTION_SIZES, next_targets

DOWNWARD = torch.tensor([[0.0, -0.05, 0.35, 1.2708, 0.3, 0.6]])


@pytest.fixture(scope="module")
def kinematics():
    return Kinematics(built_in_arm())


def act(kinematics, mode, targets, axis=None, amount=1.0, steps=1):
    action = torch.zeros(1, ACTION_SIZES[mode])
    if axis is not None:
        action[0, axis] = amount
    for _ in range(steps):
        targets = next_targets(kinematics, mode, targets, targets, action)
    return targets


def motion(kinematics, before, after):
    start, end = kinematics.forward(before), kinematics.forward(after)
    turn = Rotation.from_matrix((end.rotation @ start.rotation.mT)[0].numpy()).as_rotvec()
    return (end.position - start.position)[0].numpy(), turn


def test_the_built_in_arm_moves_as_the_official_urdf_does(kinematics, official_urdf):
    """PyBullet's reading of the official file is the reference, so none of our code is on both sides."""
    client, ours = Client(pybullet), Urdf(built_in_arm().urdf_path)
    body = client.loadURDF(
        str(official_urdf),
        useFixedBase=True,
        flags=pybullet.URDF_IGNORE_VISUAL_SHAPES | pybullet.URDF_IGNORE_COLLISION_SHAPES,
    )
    infos = {
        info[1].decode(): info for info in (client.getJointInfo(body, i) for i in range(client.getNumJoints(body)))
    }
    np.testing.assert_allclose(
        torch.stack([kinematics.lower, kinematics.upper], 1), [infos[name][8:10] for name in JOINTS], atol=1e-5
    )
    corners = np.vstack([np.eye(3) / 10, TOOL_IN_GRIPPER_M])
    for angles in kinematics.lower + torch.rand(100, 6) * (kinematics.upper - kinematics.lower):
        positions = dict(zip(JOINTS, angles.tolist(), strict=True))
        for name, angle in positions.items():
            client.resetJointState(body, infos[name][0], angle)
        for name in JOINTS:
            position, quaternion = client.getLinkState(body, infos[name][0], computeForwardKinematics=True)[4:6]
            expected, pose = (
                Rotation.from_quat(quaternion).apply(corners) + position,
                ours.poses(positions)[infos[name][12].decode()],
            )
            assert np.linalg.norm(corners @ pose[:3, :3].T + pose[:3, 3] - expected, axis=1).max() < 0.0005
            if name == "wrist_roll":
                assert np.linalg.norm(kinematics.forward(angles[None]).position[0].numpy() - expected[3]) < 0.0005


@pytest.mark.parametrize("mode", ["top_down", "pd_ee_delta_pose"])
@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("sign", [1, -1])
def test_the_tool_moves_five_millimetres_along_each_axis(kinematics, mode, axis, sign):
    shift, turn = motion(kinematics, DOWNWARD, act(kinematics, mode, DOWNWARD, axis, 3.0 * sign))
    np.testing.assert_allclose(shift, 0.005 * sign * np.eye(3)[axis], atol=5e-5)
    assert np.linalg.norm(turn) < 0.005


@pytest.mark.parametrize(
    ("mode", "axis", "about"), [("top_down", 3, 2), ("pd_ee_delta_pose", 4, 1), ("pd_ee_delta_pose", 5, 2)]
)
@pytest.mark.parametrize("sign", [1, -1])
def test_the_tool_turns_the_right_way_and_stays_in_place(kinematics, mode, axis, about, sign):
    shift, turn = motion(kinematics, DOWNWARD, act(kinematics, mode, DOWNWARD, axis, sign))
    np.testing.assert_allclose(turn, 0.1 * sign * np.eye(3)[about], atol=0.01)
    assert np.linalg.norm(shift) < 1e-4


def test_a_turn_that_five_joints_cannot_make_does_not_move_the_tool(kinematics):
    assert np.linalg.norm(motion(kinematics, DOWNWARD, act(kinematics, "pd_ee_delta_pose", DOWNWARD, 3))[0]) < 1e-4


@pytest.mark.parametrize(
    ("mode", "gripper"), [("top_down", 0.2), ("pd_ee_delta_pose", 0.4), ("pd_joint_delta_pos", 0.2)]
)
def test_the_gripper_and_the_joints_take_their_steps(kinematics, mode, gripper):
    assert act(kinematics, mode, DOWNWARD, -1)[0, 5].item() == pytest.approx(0.6 + gripper)
    if mode == "pd_joint_delta_pos":
        assert (act(kinematics, mode, DOWNWARD, 2) - DOWNWARD)[0].tolist() == pytest.approx(
            [0, 0, 0.05, 0, 0, 0], abs=1e-6
        )


def test_the_tool_does_not_drift_while_a_joint_is_at_its_limit(kinematics):
    raised = act(kinematics, "top_down", torch.tensor([REST_POSE]), axis=2, steps=12)
    later = act(kinematics, "top_down", raised, steps=200)
    assert later[0, 3] == kinematics.upper[3]
    assert np.linalg.norm(motion(kinematics, raised, later)[0]) < 0.0005


def test_a_target_cannot_run_away_from_a_blocked_joint(kinematics):
    targets = DOWNWARD
    for _ in range(50):
        targets = next_targets(kinematics, "pd_joint_delta_pos", targets, DOWNWARD, -torch.ones(1, 6))
    assert (targets - DOWNWARD).abs().max() < 0.5


@pytest.mark.parametrize("mode", ["top_down", "pd_ee_delta_pose"])
def test_the_commanded_tool_cannot_sink_into_what_blocks_it(kinematics, mode):
    targets, down = DOWNWARD, -torch.eye(ACTION_SIZES[mode], requires_grad=True)[2:3]
    for _ in range(50):
        targets = next_targets(kinematics, mode, targets, DOWNWARD, down)
    np.testing.assert_allclose(motion(kinematics, DOWNWARD, targets)[0], (0, 0, -0.01), atol=1e-4)


def test_a_users_arm_may_have_gltf_meshes(tmp_path):
    source = built_in_arm().urdf_path
    for mesh in Urdf(source).meshes():
        read_mesh(mesh).apply_transform(Z_UP_FROM["y"].T).export(tmp_path / f"{mesh.stem}.glb")
    (tmp_path / "arm.urdf").write_text(source.read_text().replace(".obj", ".glb"))
    plain, turned = (Urdf(load_arm(path).urdf_path).meshes() for path in (source, tmp_path / "arm.urdf"))
    for first, second in zip(plain, turned, strict=True):
        assert read_mesh(second).bounds == pytest.approx(read_mesh(first).bounds, abs=0.002)


def test_another_robot_is_refused(tmp_path):
    (tmp_path / "other.urdf").write_text('<robot><link name="base"/></robot>')
    with pytest.raises(UserError, match="not an SO-101"):
        load_arm(tmp_path / "other.urdf")


def test_a_missing_vulkan_driver_is_named_with_its_cure(monkeypatch, tmp_path):
    monkeypatch.delenv(vulkan._CHECKED, raising=False)
    monkeypatch.delenv("VK_DRIVER_FILES", raising=False)
    monkeypatch.setenv("VK_ICD_FILENAMES", str(tmp_path / "missing.json"))
    with pytest.raises(UserError, match="mesa-lavapipe"):
        vulkan.require_vulkan()
