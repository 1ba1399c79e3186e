import gymnasium
import numpy as np
import pytest
import torch

from common.evaluation import run_episodes
from stack_cube.assets.built_in import built_in_arm
from stack_cube.assets.kinematics import Kinematics
from stack_cube.config import ENV_ID
from stack_cube.evaluation.episodes import evaluation_envs
from stack_cube.models.expert import Expert

pytestmark = pytest.mark.usefixtures("vulkan")


def test_each_episode_varies_within_the_stated_ranges():
    with gymnasium.make(ENV_ID, obs_mode="rgb", randomize=True) as env:
        task, seen = env.unwrapped, []
        for seed in range(25):
            obs, _ = env.reset(seed=seed)
            body, camera = task.red_cube._bodies[0], task._sensors["base"]
            (shape,) = body.collision_shapes
            assert 2 * shape.half_size == pytest.approx([task.thicknesses_m[0, 0].item()] * 3)
            error = camera.camera._render_cameras[0].local_pose * camera.config.pose[0].sp.inv()
            table = obs["base_rgb"][0, -4:].float().flatten(0, 1)
            physics = (
                2 * shape.half_size[0],
                body.mass / shape.half_size.prod() / 8,
                shape.physical_material.static_friction,
            )
            seen.append(
                [
                    *physics,
                    2 * np.abs(error.q[1:]).max(),
                    table.mean(),
                    table.std(0).min(),
                    task.scene.sub_scenes[0].ambient_light[0],
                ]
            )
        low, high = np.min(seen, 0), np.max(seen, 0)
        assert low[:3] == pytest.approx([0.027, 500, 1.2], rel=0.2) and low[0] >= 0.027
        assert high[:3] == pytest.approx([0.033, 1500, 2.4], rel=0.1) and high[0] <= 0.033
        assert np.radians(1) < high[3] < np.radians(3.5)
        assert high[4] > 2 * low[4]
        assert low[5] > 4
        assert high[6] > 1.5 * low[6]
        assert torch.equal(env.reset(seed=24)[0]["base_rgb"], obs["base_rgb"])


def test_the_expert_stacks_cubes_of_any_size():
    with evaluation_envs({"obs_mode": "state_dict", "randomize": True}, 1) as env:
        assert run_episodes(env, Expert(Kinematics(built_in_arm()), "top_down"), 8, seed=0)["success"].all()
