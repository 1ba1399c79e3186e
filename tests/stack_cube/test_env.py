import gymnasium
import pytest
import torch

from common.envs.maniskill import ManiSkillEnv
from common.evaluation import run_episodes
from stack_cube.assets.built_in import built_in_arm
from stack_cube.assets.from_urdf import load_arm
from stack_cube.assets.kinematics import Kinematics
from stack_cube.config import ENV_ID, FAST
from stack_cube.evaluation.episodes import ConfirmSuccess, evaluation_envs
from stack_cube.models.expert import Expert
from stack_cube.task.episode_rules import EpisodeRules
from stack_cube.task.progress_reward import ProgressReward
from stack_cube.task.rules import CONFIRM_STEPS
from stack_cube.training.envs import BatchedEnvs
from stack_cube.vector.cpu_vec_env import CpuVecEnv

pytestmark = pytest.mark.usefixtures("vulkan")


def expert(mode="top_down"):
    return Expert(Kinematics(built_in_arm()), mode)


def expert_outcomes(episodes, mode="top_down", arm=None):
    with evaluation_envs({"obs_mode": "state_dict", "control_mode": mode, "robot_urdf": arm}, 1) as env:
        return run_episodes(env, expert(mode), episodes, seed=0)


@pytest.mark.parametrize("mode", ["top_down", "pd_ee_delta_pose", "pd_joint_delta_pos"])
def test_the_expert_stacks_in_every_control_mode(mode):
    outcomes = expert_outcomes(5, mode)
    assert outcomes["success"].all()
    assert outcomes["grasped"].all()
    assert outcomes["measure/off_centre_m"].max() < 0.01


def test_the_expert_stacks_with_the_official_model(official_urdf):
    assert expert_outcomes(5, arm=load_arm(official_urdf))["success"].all()


def test_only_friction_holds_the_cube():
    with gymnasium.make(ENV_ID, obs_mode="state_dict") as env:
        task, act, (obs, _) = env.unwrapped, expert(), env.reset(seed=0)
        while task.red_cube.pose.p[0, 2] < 0.04:
            obs, _, _, truncated, _ = env.step(act(obs))
            assert not truncated
        for _ in range(20):
            task.hold_still()
        assert task.agent.is_grasping(task.red_cube)
        assert task.red_cube.pose.p[0, 2] > 0.04
        for finger in task.agent.fingers:
            for shape in finger._bodies[0].collision_shapes:
                shape.physical_material.static_friction = shape.physical_material.dynamic_friction = 0.0
        material = task.red_cube._bodies[0].collision_shapes[0].physical_material
        material.static_friction = material.dynamic_friction = 0.0
        for _ in range(20):
            task.hold_still()
        assert task.red_cube.pose.p[0, 2] < 0.025


def test_a_new_episode_does_not_begin_with_the_last_ones_grasp():
    with gymnasium.make(ENV_ID, obs_mode="state_dict") as env:
        act, (obs, info) = expert(), env.reset(seed=0)
        while not info["grasping"]:
            obs, _, _, truncated, info = env.step(act(obs))
            assert not truncated
        assert not env.reset()[1]["grasping"]


def test_a_tower_that_falls_within_a_second_does_not_count():
    import sapien

    with ConfirmSuccess(gymnasium.make(ENV_ID, obs_mode="state_dict")) as env:
        for overhang_m, stands in [(0.005, True), (0.0158, False)]:
            env.reset(seed=0)
            env.unwrapped.green_cube.set_pose(sapien.Pose((0.3, 0.1, 0.015)))
            env.unwrapped.red_cube.set_pose(sapien.Pose((0.3 + overhang_m, 0.1, 0.045)))
            _, _, terminated, _, info = env.step(torch.tensor([[0, 0, 0, 0, 1.0]]))
            assert terminated
            assert info["success"] == stands


def test_the_policy_gets_two_lit_images_and_no_cube_pose():
    with gymnasium.make(ENV_ID, obs_mode="rgb") as env:
        obs, _ = env.reset(seed=0)
        assert {name: (*group.shape, group.dtype) for name, group in obs.items()} == {
            "state": (1, 30, torch.float32),
            "base_rgb": (1, 64, 64, 3, torch.uint8),
            "wrist_rgb": (1, 64, 64, 3, torch.uint8),
        }
        red, green, blue = obs["base_rgb"][0].int().unbind(2)
        assert len(red[(red > 3 * green) & (red > 3 * blue)].unique()) >= 2
        assert ((green > 3 * red) & (green > 2 * blue)).sum() > 10
        assert not torch.equal(env.reset(seed=1)[0]["base_rgb"], obs["base_rgb"])
        assert torch.equal(env.reset(seed=0)[0]["base_rgb"], obs["base_rgb"])


def test_an_episode_is_cut_at_200_steps_and_keeps_its_final_observation():
    with ManiSkillEnv(gymnasium.make(ENV_ID, obs_mode="state_dict")) as env:
        first = env.reset(0)
        steps = [env.step(torch.tensor([[0, 0, 0, 0, 1.0]])) for _ in range(200)]
    assert [bool(step.truncated) for step in steps] == [False] * 199 + [True]
    assert steps[-1].final_obs["state"][0, 5] > 1.5
    torch.testing.assert_close(steps[-1].obs["state"], first["state"])


@pytest.mark.parametrize("randomize", [False, True])
def test_the_cpu_vec_env_steps_as_the_maniskill_env_does(randomize):
    act, ended = expert(), 0
    with (
        evaluation_envs({"obs_mode": "rgb+state", "randomize": randomize}, 2) as full,
        CpuVecEnv({"randomize": randomize}, 0.0, 2) as lean,
    ):
        obs = full.reset(5)
        torch.testing.assert_close(lean.reset(5), obs)
        for _ in range(65):
            ours, theirs = lean.step(act(obs)), full.step(act(obs))
            obs, ended = theirs.obs, ended + theirs.info["success"].sum()
            assert torch.equal(ours.terminated, theirs.terminated)
            assert torch.equal(ours.info["success"], theirs.info["success"])
            torch.testing.assert_close(ours.reward, theirs.reward, atol=0.005, rtol=0)
            torch.testing.assert_close(ours.obs["truth"][:, 8:], obs["truth"][:, 8:], atol=0.005, rtol=0)
            torch.testing.assert_close(ours.obs["state"][:, 12:], obs["state"][:, 12:], atol=0.005, rtol=0)
            for camera in ("base_rgb", "wrist_rgb"):
                assert (ours.obs[camera].float() - obs[camera]).abs().mean() < 0.5
    assert ended == 2


def test_the_gpu_paths_wrapper_on_one_cpu_env():
    with BatchedEnvs(FAST.replace(num_envs=1), {}, success_bonus=100.0) as env:
        env.configure(EpisodeRules(images=False))
        assert "base_rgb" not in env.reset(0)
        outcomes = run_episodes(env, expert(), 1, seed=0)
        assert outcomes["success"] and outcomes["grasped"] and outcomes["reward/success"] == 1
        assert 100 < outcomes["return"] < 150
        env.configure(EpisodeRules(steps=5))
        assert "base_rgb" in env.reset(0)
        outcomes = run_episodes(env, expert(), 1, seed=0)
        assert outcomes["length"] == 5 and not outcomes["grasped"]


def test_on_the_gpu_path_a_tower_must_stand_for_a_second():
    with BatchedEnvs(FAST.replace(num_envs=1), {}, success_bonus=100.0) as env:
        env.configure(EpisodeRules(images=False))
        task, obs = env.env.unwrapped, env.reset(0)
        while not task.snapshot().success:
            obs = env.step(expert()(obs)).obs
        targets = task.snapshot().targets
        steps = [env.step(torch.ones(1, 5)) for _ in range(CONFIRM_STEPS // 2)]
        torch.testing.assert_close(task.snapshot().targets, targets, atol=0.01, rtol=0)
        task.red_cube.set_pose(type(task.red_cube.pose.sp)((0.4, 0.2, 0.015)))
        steps += [env.step(torch.ones(1, 5)) for _ in range(CONFIRM_STEPS // 2)]
    assert [bool(step.done) for step in steps] == [False] * (CONFIRM_STEPS - 1) + [True]
    assert not steps[-1].info["success"] and steps[-1].reward < 1


def test_constructed_starts_are_nearer_the_goal_and_the_expert_finishes_them():
    with CpuVecEnv({}, 0.0, 2) as env:
        env.configure(EpisodeRules(images=False, near_goal_share=0.9))
        outcomes = run_episodes(env, expert(), 20, seed=0)
    real, reaching, carrying, placing = (outcomes["length"][outcomes["start"] == kind].mean() for kind in range(4))
    assert real > reaching > placing and real > carrying > placing
    assert outcomes["success"].float().mean() >= 0.9


def test_a_teacher_is_rewarded_for_the_experts_path_and_not_for_standing_still():
    def pay(act):
        with CpuVecEnv({}, 0.0, 2) as env:
            env.configure(EpisodeRules(steps=70, images=False))
            paid, plain = (run_episodes(each, act, 2, seed=0)["return"] for each in (ProgressReward(env), env))
        return paid - plain

    assert (pay(expert()) > 2).all()
    assert pay(lambda obs: torch.zeros(2, 5)).abs().max() < 0.05
