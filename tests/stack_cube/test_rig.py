"""The rig file, the simulated desks, and training for a rig."""

import tarfile

import numpy as np
import pytest
import torch

from common.checkpoint import load_checkpoint
from common.errors import UserError
from common.logs.progress_csv import read_rows
from stack_cube import evaluate, load_policy, train
from stack_cube.assets.arm_model import REST_POSE
from stack_cube.assets.built_in import built_in_arm
from stack_cube.assets.chain import Chain
from stack_cube.assets.from_urdf import load_arm
from stack_cube.deployment import Controller
from stack_cube.deployment.controller import KEYS, Units
from stack_cube.evaluation import evaluate as run_evaluation
from stack_cube.models.rig.planner import DONE, MEMORY_SIZE
from stack_cube.policy import load_rig_policy
from stack_cube.sim.desk.webcams import Webcams
from stack_cube.task.rig import Rig, load_rig
from tests.fixtures.make import FOLDER

OWN = (
    '# Über den Tisch\n[cameras.base]\nkey = "side"\nindex_or_path = "2"\neye_m = [0.43, -0.1, 0.2]\n'
    "[joints.offsets_deg]\nelbow_flex = 4\n"
)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_rig_file_gives_only_what_differs(tmp_path, encoding):
    path = tmp_path / "mein Tisch ü.toml"
    path.write_text(OWN, encoding, newline="\r\n")
    rig = load_rig(path)
    assert (rig.cameras.base.key, rig.cameras.base.eye_m, rig.cameras.base.fov_deg) == ("side", (0.43, -0.1, 0.2), 48)
    assert rig.cameras.base.index_or_path == 2
    assert rig.cameras.wrist == Rig().cameras.wrist
    assert np.degrees(rig.joints.offsets_rad) == pytest.approx([0, 0, 4, 0, 0, 0])
    path.write_text(rig.as_toml(), "utf-8")
    assert load_rig(path) == rig


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[cameras.base]\nfov = 50", "cameras.base.fov: a rig has no such entry"),
        ("[cameras.base]\neye_m = [430, 100, 200]", "cameras.base.eye_m.0"),
        ("[cameras.base]\neye_m = [0.235, 0, 0.4]", "up must not lie along"),
        ("[cameras.wrist]\nkey = 'front'", "different keys"),
        ("[joints.offsets_deg]\nelbow = 1", "elbow_flex"),
        ("[cameras.wrist]\nfourcc = 'MJPEG'", "cameras.wrist.fourcc"),
        ("[delays]\nimage_s = nan", "delays.image_s"),
        ("[cubes]\nside_m = 0,03", "line 2"),
    ],
)
def test_a_mistake_in_a_rig_file_is_named(tmp_path, text, message):
    (tmp_path / "rig.toml").write_text(text)
    with pytest.raises(UserError, match=message):
        load_rig(tmp_path / "rig.toml")


@pytest.fixture
def stored(tmp_path):
    """What format 1 wrote: a tiny run for `my_rig.toml`, a rig file from --check, and how their policies acted."""
    with tarfile.open(FOLDER / "format_1_rig.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return torch.load(tmp_path / "probe.pt")


@torch.no_grad()
def test_a_stored_rig_file_gives_the_commands_that_it_did(stored, tmp_path):
    policy, attempt = load_rig_policy(None, tmp_path / "rig_check/rig.toml"), stored["shipped"]
    units, planner, packed, actions = Units(policy.rig), policy.planner, torch.zeros(1, MEMORY_SIZE), []
    for detections, positions in zip(attempt["detections"], attempt["positions"], strict=True):
        memory = planner.remember(packed, units.to_angles(positions)[None])
        memory = planner(memory, policy.triangulation(detections[None], planner.angles_when_seen(memory)))
        packed = memory.pack()
        actions.append(units.to_positions(memory.command[0]))
    torch.testing.assert_close(torch.stack(actions), attempt["actions"], atol=0.05, rtol=0)
    assert (memory.phase, policy.rig.rehearsed) == (DONE, False)


def test_a_stored_rig_policy_acts_as_it_did_and_resumes(stored, tmp_path, vulkan, no_curves, monkeypatch):
    controller, probe = Controller(tmp_path / "run"), stored["run"]
    policy, images = controller.policy, dict(zip(("side", "wrist"), probe["images"].numpy(), strict=True))
    assert policy.rig == load_rig(tmp_path / "my_rig.toml")
    angles = Units(policy.rig).to_angles(probe["positions"])[None]
    places = policy.triangulation(policy.detect(probe["images"][None]), angles).places
    torch.testing.assert_close(places, probe["places"], atol=1e-4, rtol=0)
    positions = dict(zip(KEYS, probe["positions"].tolist(), strict=True))
    for action in probe["actions"].tolist():
        positions = controller(positions | images)
        assert list(positions.values()) == pytest.approx(action, abs=0.01)
    monkeypatch.setattr("stack_cube.sim.desk.env.ATTEMPT_S", 1)
    monkeypatch.setattr("stack_cube.training.rig_trainer._FIRST_STEPS", 4)
    train.main(["--resume", str(tmp_path / "run"), "--total-timesteps", "48"])
    assert [row["global_step"] for row in read_rows(tmp_path / "run/progress.csv")] == [16, 32, 48]


def test_the_chains_jacobian_and_torques_are_the_derivatives_of_position_and_energy():
    chain, angles = Chain(built_in_arm()), (2 * torch.rand(5, 6) - 1).requires_grad_()
    frames = chain(angles)
    (rise,) = torch.autograd.grad(chain.tool(frames)[:, 2].sum(), angles, retain_graph=True)
    assert torch.allclose(chain.jacobian(frames)[:, :5, 2], rise[:, :5], atol=1e-6)
    (chain.weights_n * (frames[:, :, 2] * chain.centres).sum(2)).sum().backward()
    assert torch.allclose(chain.holding_torques(frames), angles.grad, atol=1e-5)


def test_an_arm_with_other_joint_zeros_is_refused(tmp_path):
    for name, content in built_in_arm().files.items():
        (tmp_path / name).write_bytes(content.replace(b'rpy="3.141593 0 3.141593"', b'rpy="3.141593 0 1.570796"'))
    with pytest.raises(UserError, match="so101_new_calib"):
        load_arm(tmp_path / "so101.urdf")


def test_the_cubes_are_drawn_where_their_keypoints_are():
    webcams = Webcams(Rig(), built_in_arm(), 96)
    scene = np.array([[*REST_POSE, 0.27, -0.03, 0.015, 1, 0, 0, 0, 0.03, 0.28, 0.04, 0.015, 1, 0, 0, 0, 0.03]])
    desk = webcams.nominal_desk()
    image = webcams.images(scene, desk, np.random.default_rng(0))[0, 0].float()
    for cube, keypoint in enumerate(webcams.keypoints(scene, desk)[0, 0, :2]):
        pixels = (image[..., cube] > 2 * image[..., 1 - cube]).nonzero().flip(1) + 0.5
        assert pixels.mean(0).tolist() == pytest.approx((48 + 48 * keypoint[:2]).tolist(), abs=0.7)


def test_the_servos_are_late_and_sag(vulkan):
    from stack_cube.sim.desk.physics import DeskPhysics

    physics, rest, row = DeskPhysics(Rig(), built_in_arm(), 1), np.array(REST_POSE), np.array([0])
    physics.reset(0, rest, np.random.default_rng(0))
    angles = []
    for _ in range(20):
        physics.step(rest[None] + 0.3 * np.eye(6)[0], row)
        angles.append(physics.scenes(row)[0, :6] - rest)
    assert abs(angles[0][0]) < 0.002
    assert angles[-1][0] == pytest.approx(0.3, abs=0.02)
    assert 0.02 < angles[-1][2] < 0.09


def test_the_shipped_policy_stacks_on_simulated_desks(vulkan, tmp_path):
    summary = run_evaluation(rig="standard", episodes=2, out=str(tmp_path)).summary
    assert (summary["success_rate"], summary["longest_at_torque_limit_s"]) == (1, 0)
    assert (tmp_path / "failure_map.png").exists()


def test_training_learns_resumes_and_keeps_its_rig(vulkan, no_curves, tmp_path, monkeypatch, mistake):
    monkeypatch.setattr("stack_cube.sim.desk.env.ATTEMPT_S", 1)
    monkeypatch.setattr("stack_cube.training.rig_trainer._FIRST_STEPS", 4)
    rig, run = tmp_path / "rig.toml", str(tmp_path / "run")
    rig.write_text(OWN, "utf-8")
    flags = "--num-envs 2 --num-steps 8 --image-size 40 --eval-episodes 1 --log-interval 1 --perception-batch-size 16"
    train.main([*flags.split(), "--total-timesteps", "80", "--rig", str(rig), "--run-dir", run])
    trained = load_rig(rig)
    rig.unlink()
    train.main(["--resume", run, "--total-timesteps", "96"])
    rows = read_rows(tmp_path / "run/progress.csv")
    assert rows[4]["supervised/heatmap"] < 0.8 * rows[0]["supervised/heatmap"]
    assert [row["global_step"] for row in rows] == list(range(16, 97, 16))
    assert Rig.model_validate(load_checkpoint(run, "stack_cube").policy["rig"]) == trained
    with pytest.raises(UserError, match="train one for this rig"):
        Controller(run, "standard")
    with pytest.raises(UserError, match="Controller"):
        load_policy(run)
    assert "--randomize" in mistake(evaluate.main, "--checkpoint", run, "--randomize")
    assert "only stack" in mistake(train.main, "--rig", "standard", "--task", "lift")
