"""Tasks other than stacking: ours, one in a user's module, and subclasses of the env."""

import dataclasses
import sys
import types
from pathlib import Path

import gymnasium
import pytest
import torch

from common.checkpoint import load_checkpoint
from common.errors import UserError
from common.evaluation import run_episodes
from common.logs.progress_csv import read_rows
from stack_cube import load_policy, train
from stack_cube.assets.built_in import built_in_arm
from stack_cube.assets.kinematics import Kinematics
from stack_cube.config import FAST, TASK_IDS
from stack_cube.deployment.onnx_export import _policy_graph
from stack_cube.evaluation import evaluate
from stack_cube.evaluation.episodes import evaluation_envs
from stack_cube.task.base import TASKS
from stack_cube.task.episode_rules import EpisodeRules
from stack_cube.vector.cpu_vec_env import CpuVecEnv
from stack_cube.vector.subclass_vec_env import SubclassVecEnv

pytestmark = pytest.mark.usefixtures("vulkan", "no_curves")

TINY = "--num-envs 1 --num-steps 8 --num-minibatches 2 --total-timesteps 16 --image-size 36 --num-workers 0"
TINY += " --eval-episodes 1 --eval-share 1 --log-interval 1 --teacher none"


@pytest.mark.parametrize("task", ["lift", "place"])
def test_the_expert_does_its_task_alike_in_training_and_evaluation(task):
    with CpuVecEnv({"task": task}, 0.0, 1) as env:
        env.configure(EpisodeRules(images=False))
        expert = env.traits().expert(Kinematics(built_in_arm()), "top_down")
        trained = run_episodes(env, expert, 1, seed=0)
    with evaluation_envs({"obs_mode": "state_dict"}, 1, TASK_IDS[task]) as env:
        evaluated = run_episodes(env, expert, 1, seed=0)
    assert trained["success"].all() and evaluated["success"].all()
    assert 10 < trained["length"] == evaluated["length"]
    assert trained["return"] == pytest.approx(evaluated["return"], abs=1e-3)


def test_a_task_in_a_users_module_is_trained_and_evaluated_by_its_name(tmp_path, monkeypatch, mistake):
    built_in = {name: TASKS[name] for name in TASK_IDS}
    monkeypatch.setattr(TASKS, "_variants", dict(built_in))
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    flags = [*TINY.split(), "--teacher", "scripted", "--task", "stack_push_task:push", "--num-eval-steps", "5"]
    train.main([*flags, "--run-dir", str(tmp_path / "run")])
    assert read_rows(tmp_path / "run/progress.csv")[-1]["reward/push"] > 0
    assert load_policy(tmp_path / "run").env_kwargs["task"] == "push"

    monkeypatch.setattr(TASKS["push"], "expert", None)
    assert "--teacher ppo" in mistake(train.main, *flags, "--run-dir", tmp_path / "no expert")

    monkeypatch.setattr(TASKS, "_variants", built_in)
    del sys.modules["stack_push_task"]
    with pytest.raises(UserError, match="--task stack_push_task:push"):
        evaluate(checkpoint=str(tmp_path / "run"))
    assert "stack_push_task" not in sys.modules
    report = evaluate(checkpoint=str(tmp_path / "run"), task="stack_push_task:push", episodes=1, num_workers=0)
    assert "strict_success_rate" not in report.summary and report.summary["episodes"] == 1


def test_an_expert_that_cannot_do_the_task_is_not_imitated(tmp_path, mistake):
    from stack_cube.env import StackCubeEnv

    class Hopeless(StackCubeEnv):
        def evaluate(self):
            return {"success": self.latest.red[:, 2] > 1, "fail": self.elapsed_steps >= 2}

    gymnasium.register("Hopeless-v0", Hopeless, disable_env_checker=True)
    flags = "--teacher", "scripted", "--env-id", "Hopeless-v0", "--run-dir", tmp_path / "run"
    assert "expert fails" in mistake(train.main, *TINY.split(), *flags)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("own_reward", [False, True])
def test_a_subclass_gets_stackings_start_states_only_with_its_reward(own_reward):
    from stack_cube.env import StackCubeEnv
    from stack_cube.task.camera_views import View

    class Watched(StackCubeEnv):
        views = StackCubeEnv.views | {"top": View((0.235, 0, 0.4), (0.235, 0, 0), 30, up=(1, 0, 0))}

    class Touch(Watched):
        """At the start, it pays just what stacking does."""

        def reward_terms(self):
            return {"reach": (1 - (15 * (self.latest.red - self.latest.tool.position).norm(dim=1)).tanh()) / 10}

    gymnasium.register(env_id := f"Own{own_reward}-v0", Touch if own_reward else Watched, disable_env_checker=True)
    with SubclassVecEnv({}, 0.0, 1, env_id) as env:
        traits = env.traits()
    assert list(traits.cameras) == ["base_rgb", "wrist_rgb", "top_rgb"]
    assert (not traits.start_states) == (traits.shaping is None) == own_reward


def test_a_subclass_keeps_its_rules_and_cameras(tmp_path, monkeypatch):
    from stack_cube.env import StackCubeEnv

    class Waiting(StackCubeEnv):
        def evaluate(self):
            return {"success": self.elapsed_steps >= 3}

        def compute_dense_reward(self, obs, action, info):
            return torch.full((self.num_envs,), 0.25)

        @property
        def _default_sensor_configs(self):
            return [dataclasses.replace(super()._default_sensor_configs[1], uid="hand", width=40, height=40, fov=1.0)]

    gymnasium.register("Waiting-v0", Waiting, disable_env_checker=True)
    monkeypatch.setitem(sys.modules, "my_task", types.ModuleType("my_task"))
    train.main([*TINY.split(), "--env-id", "my_task:Waiting-v0", "--run-dir", str(tmp_path)])
    last = read_rows(tmp_path / "progress.csv")[-1]
    assert (last["success_rate"], last["reward/task"], last["validation/mean_steps"]) == (1, 0.25, 3)

    with pytest.raises(UserError, match="--env-id my_task:Waiting-v0"):
        evaluate(checkpoint=str(tmp_path))
    summary = evaluate(checkpoint=str(tmp_path), env_id="my_task:Waiting-v0", episodes=1, num_workers=0).summary
    assert (summary["success_rate"], summary["mean_steps"]) == (1, 3)

    graph = _policy_graph(load_policy(tmp_path).model, load_checkpoint(tmp_path, "stack_cube").settings(FAST))
    assert {name: value.shape[1] for name, value in graph.inputs.items()} == {"hand_rgb": 40, "state": 30}
    assert graph.module(*graph.inputs.values()).shape == (1, 5)
    camera = graph.metadata["cameras"]["hand_rgb"]
    assert (camera["frame"], camera["fov_deg"]) == ("gripper_link", pytest.approx(57.296, abs=1e-3))
    assert camera["eye_m"] == pytest.approx([0.011, -0.055, -0.035])
