import json

import gymnasium
import imageio.v2 as imageio
import pytest
import torch

import stack_cube
from common.logs.table import read_rows
from stack_cube import evaluate, train

pytestmark = pytest.mark.usefixtures("vulkan")

SMALL = (
    "--num-envs 2 --num-workers 0 --image-size 36 --eval-episodes 1 --eval-share 1 --log-interval 1 --replay-size 1000"
)


@pytest.fixture(scope="module")
def trained(tmp_path_factory, vulkan):
    folder = tmp_path_factory.mktemp("trained")
    stages = "--total-timesteps 768 --imitation-share 0.8 --imitation-batch-size 32"
    train.main([*SMALL.split(), *stages.split(), "--run-dir", str(folder)])
    return folder


def test_imitation_learns_and_ppo_follows_it(trained):
    rows = read_rows(trained / "progress.csv")
    assert ["ppo/loss" in row for row in rows] == [False] * 10 + [True] * 2
    assert rows[9]["supervised/action_loss"] < 0.6 * rows[0]["supervised/action_loss"]


def test_a_run_resumes_in_its_stage(trained):
    train.main(["--resume", str(trained), "--total-timesteps", "832"])
    rows = read_rows(trained / "progress.csv")
    assert [row["global_step"] for row in rows] == list(range(64, 833, 64))
    assert "ppo/loss" in rows[-1]


def test_ppo_can_start_from_nothing(tmp_path):
    flags = "--teacher none --control-mode pd_joint_delta_pos --reward original --total-timesteps 64"
    train.main([*SMALL.split(), *flags.split(), "--run-dir", str(tmp_path)])
    (row,) = read_rows(tmp_path / "progress.csv")
    assert row["ppo/learning_rate"] == 3e-4
    assert row["reward/reach"] > 0


def test_evaluate_prints_json_alone_and_films(trained, tmp_path, capfd):
    capfd.readouterr()
    evaluate.main(["--episodes", "1", "--json", "--checkpoint", str(trained), "--out", str(tmp_path)])
    summary = json.loads(capfd.readouterr().out)
    assert summary["episodes"] == 1
    with imageio.get_reader(tmp_path / "episode_0.mp4") as video:
        assert video.count_frames() == summary["mean_steps"] + 20


def test_the_loaded_policy_reads_the_cameras_and_never_the_truth(trained):
    policy = stack_cube.load_policy(trained)
    with gymnasium.make(stack_cube.ENV_ID, **policy.env_kwargs | {"obs_mode": "rgb+state"}) as env:
        obs, _ = env.reset(seed=0)
        assert torch.equal(policy(obs), policy(obs | {"truth": torch.randn(1, 16)}))
        for camera in ("base_rgb", "wrist_rgb"):
            assert not torch.equal(policy(obs), policy(obs | {camera: 0 * obs[camera]}))
        assert env.step(policy(obs))[0]["state"].shape == (1, 30)


def test_a_policy_cannot_change_its_control_mode(trained, mistake):
    assert "trained on" in mistake(evaluate.main, "--checkpoint", trained, "--control-mode", "pd_joint_delta_pos")
