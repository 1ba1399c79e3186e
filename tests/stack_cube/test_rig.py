"""The rig file, the simulated desks, and training for a rig."""

import tarfile

import numpy as np
import pytest
import torch

from common.envs.base import Step, VecEnv
from common.errors import UserError
from common.logs.progress_csv import read_rows
from stack_cube import deploy, evaluate, load_policy, train
from stack_cube.assets.arm_model import REST_POSE
from stack_cube.assets.built_in import built_in_arm
from stack_cube.assets.chain import Chain
from stack_cube.assets.from_urdf import load_arm
from stack_cube.assets.object_files import load_objects
from stack_cube.assets.shades import has_hue
from stack_cube.deployment import Controller
from stack_cube.deployment.controller import KEYS, Units
from stack_cube.evaluation import evaluate as run_evaluation
from stack_cube.models.rig.servoing import MEMORY_SIZE, Memory
from stack_cube.models.rig.supervisor import DONE, Checks
from stack_cube.models.rig.triangulation import Estimate
from stack_cube.policy import load_rig_policy
from stack_cube.sim.desk import clutter, looks
from stack_cube.sim.desk.webcams import Webcams
from stack_cube.task.episode_rules import EpisodeRules
from stack_cube.task.progress_reward import RewardChange
from stack_cube.task.rig import Rig, RigObjects, load_rig
from stack_cube.training.held_actions import HeldActions
from stack_cube.vector.rig_vec_env import RigVecEnv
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
    policy, attempt = load_rig_policy(None, tmp_path / "rig_check/rig.toml", planner=True), stored["shipped"]
    units, planner, memory, actions = Units(policy.rig), policy.motion, Memory.unpack(torch.zeros(1, MEMORY_SIZE)), []
    checks = Checks(*torch.ones(3, 1, 2, dtype=torch.bool), *torch.ones(2, 1, dtype=torch.bool))
    for positions, *estimate in zip(attempt["positions"], *attempt["estimates"], strict=True):
        memory = planner(
            planner.servoing.remember(memory, units.to_angles(positions)[None]), Estimate(*estimate), checks
        )
        actions.append(units.to_positions(memory.command[0]))
    torch.testing.assert_close(torch.stack(actions), attempt["actions"], atol=0.05, rtol=0)
    assert (memory.phase, policy.rig.rehearsed) == (DONE, False)


def test_a_stored_rig_policy_acts_as_it_did_and_resumes(stored, tmp_path, vulkan, no_curves, monkeypatch):
    controller, probe = Controller(tmp_path / "run"), stored["run"]
    policy, images = controller.policy, dict(zip(("side", "wrist"), probe["images"].numpy(), strict=True))
    assert policy.rig == load_rig(tmp_path / "my_rig.toml")
    angles = Units(policy.rig).to_angles(probe["positions"])[None]
    places = policy.perception.triangulation(policy.perception.detect(probe["images"][None]), angles).places
    torch.testing.assert_close(places, probe["places"], atol=1e-4, rtol=0)
    positions = dict(zip(KEYS, probe["positions"].tolist(), strict=True))
    for action in probe["actions"].tolist():
        positions = controller(positions | images)
        assert list(positions.values()) == pytest.approx(action, abs=0.01)
    monkeypatch.setattr("stack_cube.training.rig_conditions.ATTEMPTS", EpisodeRules(5))
    train.main(["--resume", str(tmp_path / "run"), "--total-timesteps", "48"])
    assert [row["global_step"] for row in read_rows(tmp_path / "run/progress.csv")] == [16, 32, 48]
    assert type(Controller(tmp_path / "run").policy.motion).__name__ == "Planner"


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


def test_objects_are_drawn_where_their_keypoints_are_and_a_hidden_one_has_none():
    webcams = Webcams(Rig(), built_in_arm(), RigObjects(), 96)
    scene = np.array([[*REST_POSE, 0.27, -0.03, 0.015, 1, 0, 0, 0, 1, 0.28, 0.04, 0.015, 1, 0, 0, 0, 1]])
    desk, rng = webcams.nominal_desk(), np.random.default_rng(0)
    images, keypoints = webcams.labelled_images(scene, desk, rng)
    image = images[0, 0].float()
    for cube, keypoint in enumerate(keypoints[0, 0, :2]):
        pixels = (image[..., cube] > 2 * image[..., 1 - cube]).nonzero().flip(1) + 0.5
        assert pixels.mean(0).tolist() == pytest.approx((48 + 48 * keypoint[:2]).tolist(), abs=0.7)
    desk.clutter[0, 0] = clutter.as_poses(0.05 * np.eye(3), scene[0, 14:17])
    assert (webcams.labelled_images(scene, desk, rng)[1][0, 0, :2, 0].abs() < 1).tolist() == [True, False]


def test_no_look_alike_is_an_objects_twin():
    objects = RigObjects(**load_objects(object="blue"))
    sizes = np.full((200, len(clutter.SHAPES), 3), 0.03)
    colours = looks.random_appearance(np.random.default_rng(0), objects, sizes).colours[:, looks.FIRST_CLUTTER :, :3]
    is_blue = has_hue(colours, objects.object.colour)
    assert is_blue[:, :2].mean() < 0.02 < 0.25 < is_blue[:, 2:5].mean()


def test_the_servos_are_late_and_sag(vulkan):
    with RigVecEnv(Rig(), RigObjects(), {"robot_urdf": built_in_arm(), "image_size": 96}, 0.0, 1) as env:
        start = env.reset(0)["angles"]
        action = torch.cat([start + 0.3 * torch.eye(6)[0], torch.zeros(1, 7)], 1)
        moved = [env.step(action).obs["angles"][0] - start[0] for _ in range(20)]
    assert abs(moved[0][0]) < 0.002
    assert moved[-1][0] == pytest.approx(0.3, abs=0.025)
    assert 0.02 < moved[-1][2] < 0.09


def test_the_shipped_policy_stacks_on_simulated_desks_and_is_not_done_when_blind(vulkan, tmp_path, monkeypatch):
    summary = run_evaluation(rig="standard", episodes=1, out=str(tmp_path)).summary
    assert (summary["success_rate"], summary["wrongly_done_rate"]) == (1, 0)
    assert (tmp_path / "failure_map.png").exists()
    monkeypatch.setattr("stack_cube.evaluation.evaluator.ATTEMPTS", EpisodeRules(40))
    (blind,) = run_evaluation(rig="standard", episodes=1, blank_images=True).rows
    assert (blind["said_done"], blind["grasped"]) == (False, False)


def test_training_learns_resumes_and_keeps_its_rig_and_task(vulkan, no_curves, tmp_path, monkeypatch, mistake):
    monkeypatch.setattr("stack_cube.training.rig_conditions.ATTEMPTS", EpisodeRules(5))
    rig, run = tmp_path / "rig.toml", str(tmp_path / "run")
    rig.write_text(OWN, "utf-8")
    flags = "--task lift --object blue --num-envs 4 --num-steps 16 --image-size 40 --eval-episodes 1 --log-interval 1"
    flags += " --imitation-share 0.8 --imitation-batch-size 64 --num-workers 0 --total-timesteps 320"
    train.main([*flags.split(), "--rig", str(rig), "--run-dir", run])
    trained = load_rig(rig)
    rig.unlink()
    train.main(["--resume", run, "--total-timesteps", "384"])
    rows = read_rows(tmp_path / "run/progress.csv")
    assert rows[3]["supervised/action_loss"] < 0.8 * rows[0]["supervised/action_loss"]
    assert [row["global_step"] for row in rows] == list(range(64, 385, 64))
    assert {"ppo/kl", "perception/heatmap"} <= rows[-1].keys()
    policy = load_rig_policy(run)
    assert (policy.rig, policy.objects.object.label, policy.objects.needs_target) == (trained, "blue cube", False)
    with pytest.raises(UserError, match="train one for this rig"):
        Controller(run, "standard")
    with pytest.raises(UserError, match="Controller"):
        load_policy(run)
    assert "--randomize" in mistake(evaluate.main, "--checkpoint", run, "--randomize")
    assert "only stack" in mistake(deploy.main, "--rehearse", "--checkpoint", run, "--planner")
    assert "trained for --task lift" in mistake(deploy.main, "--rehearse", "--checkpoint", run, "--task", "place")
    assert "--control-mode" in mistake(train.main, "--rig", "standard", "--control-mode", "pd_joint_delta_pos")


def test_a_task_of_ones_own_is_learned_from_its_reward(vulkan, no_curves, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("stack_cube.training.rig_conditions.ATTEMPTS", EpisodeRules(5))
    task, flags = "--task examples.stack_push_task:push", "--num-envs 2 --num-steps 4 --total-timesteps 8"
    flags += " --rig standard --teacher ppo --image-size 40 --eval-episodes 1 --num-workers 0"
    train.main([*task.split(), *flags.split(), "--run-dir", str(tmp_path)])
    assert caplog.text.rstrip().endswith(task)
    assert type(load_rig_policy(tmp_path).motion.policy).__name__ == "ExploringPolicy"


class Counters(VecEnv):
    """Each env counts its steps, pays a tenth of the count, and ends at its own length."""

    num_envs, lengths = 3, torch.tensor([2, 3, 9])

    def reset(self, seed):
        self.counts = torch.zeros(3)
        return {"count": self.counts}

    def step(self, actions):
        counts = self.counts + 1
        done = counts == self.lengths
        self.counts, final = counts * ~done, {"count": counts[done]} if done.any() else None
        return Step({"count": self.counts}, counts / 10, done, done & False, final, {"reward/task": counts / 10})


def test_a_held_action_earns_nothing_from_the_next_episode():
    env = HeldActions(Counters())
    env.reset(0)
    step = env.step(torch.zeros(3))
    assert step.reward.tolist() == pytest.approx([0.3, 0.6, 0.6])
    assert (step.terminated.tolist(), step.final_obs["count"].tolist()) == ([True, True, False], [2, 3])
    assert step.obs["count"].tolist() == [1, 0, 3]
    assert step.info["reward/task"].tolist() == pytest.approx([0.2, 0.3, 0.3])


def test_a_reset_is_no_change_of_the_reward():
    env = RewardChange(Counters())
    env.reset(0)
    assert [env.step(torch.zeros(3)).reward[0].item() for _ in range(3)] == pytest.approx([0.1, 2.2, 0.1])
