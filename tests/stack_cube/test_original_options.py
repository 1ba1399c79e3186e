"""The original script's options do their jobs."""

import dataclasses
import json

import gymnasium
import imageio.v2 as imageio
import numpy as np
import pytest
import torch

import stack_cube
from common.logs.progress_csv import read_rows
from stack_cube import export, train
from stack_cube.assets.built_in import built_in_arm
from stack_cube.assets.kinematics import Kinematics
from stack_cube.config import FAST
from stack_cube.evaluation.episodes import evaluation_envs
from stack_cube.models.camera_policy import CameraPolicy
from stack_cube.models.expert import Expert
from stack_cube.task.episode_rules import EpisodeRules
from stack_cube.vector.cpu_vec_env import CpuVecEnv

pytestmark = pytest.mark.usefixtures("vulkan", "no_curves")

TINY = "--teacher none --num-envs 1 --num-steps 8 --num-minibatches 2 --total-timesteps 16 --image-size 36"
TINY += " --num-workers 0 --eval-episodes 1 --eval-share 1 --num-eval-steps 6"


def run_train(folder, flags):
    train.main([*TINY.split(), *flags.split(), "--run-dir", str(folder)])


def test_validation_and_rollouts_are_recorded(tmp_path):
    run_train(tmp_path, "--capture_video --save_train_video_freq 2 --render_mode all --num_eval_envs 1")
    videos = {path.name: imageio.mimread(path) for path in tmp_path.glob("videos/*")}
    assert {name: len(frames) for name, frames in videos.items()} == {
        "training_0000000000.mp4": 8,
        "validation_0000000016.mp4": 6,
    }
    assert videos["training_0000000000.mp4"][0].shape == (512, 768, 3)


def test_a_variant_of_the_task_is_trained_on_and_another_task_refused(tmp_path, mistake):
    from stack_cube.env import StackCubeEnv

    builds = []

    class Counted(StackCubeEnv):
        def _load_scene(self, options):
            builds.append(self)
            super()._load_scene(options)

    gymnasium.register("Counted-v0", Counted, disable_env_checker=True)
    run_train(tmp_path / "run", "--env_id Counted-v0 --train-ep-len 5 --reconfiguration_freq 1")
    # One for each of the two envs when it is made, and one for each of the four training episodes that began.
    assert len(builds) == 6
    assert "MODULE:ID" in mistake(train.main, *TINY.split(), "--env_id", "CartPole-v1", "--run-dir", tmp_path / "other")


def test_without_partial_reset_an_episode_outlasts_its_success():
    expert = Expert(Kinematics(built_in_arm()), "top_down")
    with CpuVecEnv({}, 0.0, 1) as env:
        env.configure(EpisodeRules(steps=80, images=False, ends_at_success=False))
        obs, steps = env.reset(0), []
        for _ in range(81):
            steps.append(env.step(expert(obs)))
            obs = steps[-1].obs
            # Checking that a tower stands must not move the live scene on.
            assert torch.allclose(obs["state"][0, :12], env._envs[0].snapshot().state()[0, :12], atol=1e-6)
    assert [index for index, step in enumerate(steps) if step.done] == [79]
    assert [bool(steps[index].info["success"]) for index in (10, 70, 79, 80)] == [False, True, True, False]


@pytest.mark.parametrize(
    ("settings", "read"),
    [({}, {"state"}), ({"include_state": False}, set()), ({"obs_mode": "rgb+state"}, {"state", "truth"})],
)
def test_what_the_actor_reads(settings, read):
    model = CameraPolicy(FAST.replace(**settings))
    obs = {name: torch.randint(255, (1, 64, 64, 3), dtype=torch.uint8) for name in ("base_rgb", "wrist_rgb")}
    obs |= {"state": torch.randn(1, 30), "truth": torch.randn(1, 17)}
    moved = {name: model.act(obs | {name: -obs[name]}, True) - model.act(obs, True) for name in ("state", "truth")}
    assert {name for name, change in moved.items() if change.any()} == read


def test_evaluate_trains_nothing_and_a_policy_that_reads_the_truth_says_so(tmp_path, capfd, caplog, mistake):
    run_train(tmp_path / "run", "--obs_mode rgb+state")
    rows = read_rows(tmp_path / "run/progress.csv")
    assert stack_cube.load_policy(tmp_path / "run").env_kwargs["obs_mode"] == "rgb+state"
    run_train(tmp_path / "out", f"--evaluate --checkpoint {tmp_path / 'run'}")
    assert "success_rate" in capfd.readouterr().out
    assert "reads the objects' poses" in caplog.text
    assert json.loads((tmp_path / "out/summary.json").read_text())["episodes"] == 1
    assert not (tmp_path / "out/checkpoints").exists()
    assert read_rows(tmp_path / "run/progress.csv") == rows
    assert "no real arm" in mistake(export.main, "--checkpoint", tmp_path / "run", "--out", tmp_path / "a.onnx")


@pytest.mark.parametrize(
    ("shift_m", "touching", "strict"), [(0.0, False, True), (0.016, False, False), (0.0, True, False)]
)
def test_the_strict_rule_needs_a_centred_tower_and_the_hand_clear(shift_m, touching, strict, monkeypatch):
    import sapien

    with evaluation_envs({"obs_mode": "state_dict"}, 1) as envs:
        envs.reset(0)
        task = envs.parts[0].env.unwrapped
        task.red_cube.set_pose(sapien.Pose(task.green_cube.pose.sp.p + np.array([shift_m, 0, 0.03])))
        # As a finger would, this holds an overhanging cube up.
        task.red_cube._bodies[0].set_locked_motion_axes([True, True, False, True, True, True])
        if touching:
            read, forces = task.snapshot, torch.ones(1, 2, 3)
            monkeypatch.setattr(task, "snapshot", lambda: dataclasses.replace(read(), target_finger_forces=forces))
        steps = (envs.step(torch.tensor([[0.0, 0, 0, 0, 1]])) for _ in range(10))
        info = next(step for step in steps if step.done).info
    assert (bool(info["success"]), bool(info["measure/strict_success"])) == (True, strict)
