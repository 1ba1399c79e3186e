"""What ManiSkill's and Gymnasium's own tools expect of the env."""

import importlib.util
import io

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env

from stack_cube import evaluate
from stack_cube.config import ENV_ID, EvaluateConfig
from stack_cube.evaluation.recording import record_episodes
from stack_cube.models.expert import Expert

pytestmark = pytest.mark.usefixtures("vulkan")

DOWN_AND_LEFT = torch.tensor([[0.5, 1, -1, 1, 1]])


@pytest.fixture(scope="module")
def env(vulkan):
    with gymnasium.make(ENV_ID, obs_mode="state_dict") as env:
        yield env.unwrapped


@pytest.mark.parametrize("way", ["dict", "vector", "reset"])
def test_a_restored_state_goes_on_as_the_saved_one_did(env, way):
    def go_on():
        env.hold_still()
        return [env.step(DOWN_AND_LEFT)[0] for _ in range(3)]

    env.reset(seed=0)
    go_on()
    saved, vector, expected = env.get_state_dict(), env.get_state(), go_on()
    env.reset(seed=1)
    if way == "dict":
        env.set_state_dict(saved)
    elif way == "vector":
        env.set_state(vector.numpy())
    else:
        env.reset(options={"reconfigure": True, "reset_to_env_states": {"env_states": saved}})
    torch.testing.assert_close(go_on(), expected, atol=1e-3, rtol=0)


def test_a_recorded_trajectory_replays_from_its_middle(env, tmp_path, monkeypatch):
    import h5py
    from mani_skill.trajectory.utils import dict_to_list_of_dicts

    monkeypatch.setattr("stack_cube.evaluation.recording.frame", lambda *args, **kwargs: np.zeros((16, 16, 3), "u1"))
    expert = Expert(env.agent.kinematics, "top_down")
    record_episodes(expert, EvaluateConfig(), {"obs_mode": "state_dict", "robot_urdf": None}, range(1), tmp_path)
    with h5py.File(tmp_path / "trajectories.h5") as file:
        states, actions = dict_to_list_of_dicts(file["traj_0/env_states"]), file["traj_0/actions"][:]
    env.reset(seed=1)
    env.set_state_dict(states[10])
    for action in actions[10:]:
        info = env.step(action)[-1]
    assert info["stacked"]
    assert env.red_cube.pose.p[0].numpy() == pytest.approx(states[-1]["actors"]["red_cube"][:3], abs=1e-3)


def test_the_rgbd_wrapper_joins_the_cameras_and_the_plain_observation_stays_flat():
    from mani_skill.utils.wrappers.flatten import FlattenRGBDObservationWrapper

    with gymnasium.make(ENV_ID, obs_mode="rgb") as env:
        plain, _ = env.reset(seed=0)
        assert {name: type(group) for name, group in plain.items()} == dict.fromkeys(
            env.observation_space, torch.Tensor
        )
        torch.save(plain, saved := io.BytesIO())
        torch.testing.assert_close(torch.load(io.BytesIO(saved.getvalue()), weights_only=True), plain)
        wrapped = FlattenRGBDObservationWrapper(env)
        expected = {"state": plain["state"], "rgb": torch.cat([plain["base_rgb"], plain["wrist_rgb"]], -1)}
        torch.testing.assert_close(wrapped.reset(seed=0)[0], expected)
        assert wrapped.step(DOWN_AND_LEFT)[0]["rgb"].shape == wrapped.observation_space["rgb"].shape == (1, 64, 64, 6)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_gymnasiums_checker_passes():
    from mani_skill.utils.wrappers.gymnasium import CPUGymWrapper

    with CPUGymWrapper(gymnasium.make(ENV_ID, randomize=True)) as env:
        check_env(env, skip_render_check=True, skip_close_check=True)
        env.reset(seed=5)
        assert env.unwrapped.np_random.random() == np.random.default_rng(5).random()


def test_a_machine_without_maniskill_is_told_so(monkeypatch, mistake):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "mani_skill" else find_spec(name))
    assert "needs ManiSkill" in mistake(evaluate.main, "--episodes", 1)
