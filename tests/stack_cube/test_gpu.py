import dataclasses
import subprocess
import sys
from unittest import mock

import gymnasium
import pytest
import torch

from common.errors import UserError
from common.logs.progress_csv import read_rows
from stack_cube.assets.built_in import built_in_arm
from stack_cube.assets.kinematics import Kinematics
from stack_cube.config import ENV_ID
from stack_cube.models.expert import Expert
from stack_cube.sim.gpu_physics import require_gpu_physics
from stack_cube.sim.vulkan import require_gpu_rendering
from stack_cube.task.control import next_targets
from stack_cube.task.rules import spawn_cubes
from stack_cube.tasks.stack import original, staged

pytestmark = pytest.mark.usefixtures("vulkan")

NEEDS_A_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
EXPERT = """
from common.evaluation import run_episodes
from stack_cube.config import FAST
from stack_cube.models.expert import Expert
from stack_cube.training.envs import BatchedEnvs

with BatchedEnvs(FAST.replace(num_envs=16), dict(randomize={}), 0.0) as env:
    act = Expert(env.env.unwrapped.agent.kinematics, "top_down")
    print(run_episodes(env, act, 32, seed=0)["success"].float().mean().item())
"""
VARIATIONS = """
import gymnasium, sapien, stack_cube

with gymnasium.make("StackCubeSO101-v0", num_envs=4, randomize=True) as env:
    task, sides = env.unwrapped, []
    for seed in (1, 2, 1):
        env.reset(seed=seed)
        sides.append(task.thicknesses_m.tolist())
    assert sides[0] == sides[2] != sides[1]
    tops = [table.find_component_by_type(sapien.render.RenderBodyComponent) for table in task.table._objs]
    assert len({tuple(top.render_shapes[0].material.base_color) for top in tops}) == 4
"""
PARTIAL_RESET = """
import gymnasium, stack_cube, torch
from stack_cube.models.expert import Expert

with gymnasium.make("StackCubeSO101-v0", num_envs=2, obs_mode="state_dict") as env:
    act, (obs, info) = Expert(env.unwrapped.agent.kinematics, "top_down"), env.reset(seed=[0, 1])
    while not info["grasping"].all():
        obs, _, _, truncated, info = env.step(act(obs))
        assert not truncated.any()
    assert env.reset(options={"env_idx": torch.tensor([0], device="cuda")})[1]["grasping"].tolist() == [False, True]
"""


def python(*argv):
    """PhysX can only be put on the GPU in a process that has not used it yet."""
    finished = subprocess.run([sys.executable, *argv], capture_output=True, text=True)
    if "cannot start PhysX on the GPU" in finished.stderr and "github.com" in finished.stderr:
        pytest.skip("SAPIEN cannot download PhysX's GPU library")
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


def test_a_library_that_cannot_be_downloaded_gets_a_clear_error():
    offline = mock.patch("sapien.physx.enable_gpu", side_effect=ConnectionError("no route"))
    with offline, pytest.raises(UserError, match=r"no route.*--no-gpu-sim"):
        require_gpu_physics()


def test_a_gpu_that_vulkan_cannot_draw_on_gets_a_clear_error():
    with pytest.raises(UserError, match=r"cuda:99.*NVIDIA's Vulkan driver.*--no-gpu-sim"):
        require_gpu_rendering("cuda:99")


def test_the_gpu_backends_way_to_forget_a_grasp_lasts_until_the_next_step():
    with gymnasium.make(ENV_ID, obs_mode="state_dict") as env:
        task, (obs, info) = env.unwrapped, env.reset(seed=0)
        while not info["grasping"]:
            obs, _, _, truncated, info = env.step(Expert(task.agent.kinematics, "top_down")(obs))
            assert not truncated
        task.agent.forget_contacts(torch.tensor([0]))
        assert not task.snapshot().grasping
        task.hold_still()
        assert task.snapshot().grasping


def test_scenes_that_vary_only_when_built_are_rebuilt_for_a_new_seed():
    as_on_a_gpu = mock.patch("stack_cube.env.StackCubeEnv._varies_only_when_built", True)
    with as_on_a_gpu, gymnasium.make(ENV_ID, obs_mode="state_dict", randomize=True) as env:
        assert [env.reset(seed=seed)[1]["reconfigure"] for seed in (1, None, [1], 2)] == [True, False, False, True]


def test_the_tables_of_a_batch_can_differ_in_colour():
    import sapien
    from mani_skill.envs.scene import ManiSkillScene
    from mani_skill.envs.utils.system.backend import parse_sim_and_render_backend

    from stack_cube.sim.scene import separate_table_materials, table_builder

    def colours_after_painting_the_first():
        bodies = [entity.find_component_by_type(sapien.render.RenderBodyComponent) for entity in table._objs]
        bodies[0].render_shapes[0].material.base_color = [1, 0, 0, 1]
        return {tuple(body.render_shapes[0].material.base_color) for body in bodies}

    backend = parse_sim_and_render_backend("cpu", "cpu")
    systems = [[sapien.physx.PhysxCpuSystem(), sapien.render.RenderSystem(backend.render_device)] for _ in range(2)]
    scene = ManiSkillScene(list(map(sapien.Scene, systems)), device=backend.device, backend=backend)
    table = table_builder(scene).build_static("table")
    assert len(colours_after_painting_the_first()) == 1
    separate_table_materials(table)
    assert len(colours_after_painting_the_first()) == 2


@NEEDS_A_GPU
@pytest.mark.parametrize("script", [VARIATIONS, PARTIAL_RESET], ids=["variations", "partial reset"])
def test_resets_on_the_gpu_backend(script):
    python("-c", script)


@NEEDS_A_GPU
@pytest.mark.parametrize("mode", ["top_down", "pd_ee_delta_pose", "pd_joint_delta_pos"])
def test_the_rules_the_controller_and_the_expert_give_the_same_on_a_gpu(mode):
    def figures(scene):
        obs = {"state": scene.state(), "truth": scene.truth()}
        actions = Expert(scene.kinematics, mode)(obs)
        targets = next_targets(scene.kinematics, mode, scene.targets, scene.joints, actions)
        rewards = {reward.__name__: reward(scene, scene.success) for reward in (staged, original)}
        return obs | rewards | {"actions": actions, "targets": targets, "success": scene.success}

    kinematics = Kinematics(built_in_arm(), torch.device("cuda"))
    with gymnasium.make(ENV_ID, obs_mode="state_dict", control_mode=mode) as env:
        _, info = env.reset(seed=0)
        while not info["success"]:
            scene = env.unwrapped.snapshot()
            tensors = {field.name: getattr(scene, field.name).cuda() for field in dataclasses.fields(scene)[2:]}
            expected, on_gpu = figures(scene), figures(type(scene)(kinematics, scene.object_model, **tensors))
            assert on_gpu["targets"].is_cuda
            torch.testing.assert_close(on_gpu, expected, atol=5e-3, rtol=0, check_device=False)
            *_, truncated, info = env.step(expected["actions"])
            assert not truncated


@NEEDS_A_GPU
def test_cubes_spawn_apart_on_a_gpu():
    poses = spawn_cubes(torch.full((400, 2), 0.03, device="cuda"), torch.Generator("cuda").manual_seed(0))
    assert (poses[:, 0, :2] - poses[:, 1, :2]).norm(dim=1).min() >= 0.05


@NEEDS_A_GPU
@pytest.mark.parametrize("randomize", [False, True])
def test_the_expert_stacks_on_the_gpu_backend(randomize):
    assert float(python("-c", EXPERT.format(randomize)).split()[-1]) > 0.9


@NEEDS_A_GPU
def test_the_paper_preset_completes_updates_on_the_gpu_backend(tmp_path):
    flags = "--preset paper --num-envs 2 --num-steps 8 --num-minibatches 2 --total-timesteps 32"
    flags += " --num-eval-envs 1 --num-eval-steps 10 --eval-episodes 1"
    python("-m", "stack_cube.train", *flags.split(), "--run-dir", str(tmp_path))
    assert [row["ppo/skipped_updates"] < 10 for row in read_rows(tmp_path / "progress.csv")[1:]] == [True, True]
