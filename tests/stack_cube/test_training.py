import json
import signal

import gymnasium
import h5py
import imageio.v2 as imageio
import onnxruntime
import pytest
import torch

import stack_cube
from common.checkpoint import load_checkpoint
from common.distributions import SquashedGaussian
from common.logs.progress_csv import read_rows
from common.run import Run
from stack_cube import evaluate, export, train
from stack_cube.config import PAPER
from stack_cube.models.camera_policy import CameraPolicy
from stack_cube.models.estimating_policy import ESTIMATE, EstimatingPolicy
from stack_cube.task.rules import STATE_SIZE, TRUTH_SIZE
from stack_cube.vector.cpu_vec_env import StartSampler

pytestmark = pytest.mark.usefixtures("vulkan", "no_curves")

SMALL = (
    "--num-envs 2 --num-workers 0 --image-size 36 --eval-episodes 1 --eval-share 1 --log-interval 1 --replay-size 1000"
    " --num-eval-steps 10"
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
    began = load_checkpoint(trained / "checkpoints/last.pt", "stack_cube").training["learner"]["began"]
    assert began == pytest.approx(640 / 832)


def test_with_no_teacher_only_real_starts_count_in_the_success_rate(tmp_path, monkeypatch):
    monkeypatch.setattr(StartSampler, "draw", lambda sampler: 3)
    flags = "--teacher none --train-ep-len 8 --total-timesteps 64"
    monkeypatch.setattr(SquashedGaussian, "to_env", lambda _, sample: torch.eye(5)[[4] * len(sample)])
    train.main([*SMALL.split(), *flags.split(), "--run-dir", str(tmp_path)])
    (row,) = read_rows(tmp_path / "progress.csv")
    assert row["episode/success_from_placing"] > 0.3
    assert row["success_rate"] == row["validation/success_rate"] == 0


def test_the_original_initialises_only_its_heads_orthogonally():
    def is_orthogonal(layer):
        gram = layer.weight.flatten(1) @ layer.weight.flatten(1).T
        return torch.allclose(gram, gram[0, 0] * torch.eye(len(gram)), atol=1e-4)

    model = CameraPolicy(PAPER.replace(image_size=64))
    layers = model.actor[0], model.critic[0], model.encoders[0].convolutions[0], model.encoders[1].summary[0]
    assert list(map(is_orthogonal, layers)) == [True, True, False, False]


def test_a_ppo_teacher_goes_through_three_stages_and_is_stopped_in_each(tmp_path, monkeypatch):
    record = Run.record

    def record_then_stop(run, steps, *rest):
        if run.global_step + steps in (64, 160, 224):
            signal.raise_signal(signal.SIGINT)
        record(run, steps, *rest)

    monkeypatch.setattr(Run, "record", record_then_stop)
    flags = "--teacher ppo --teacher-num-steps 16 --teacher-share 0.5 --imitation-share 0.5 --num-steps 16"
    argv = [*SMALL.split(), *flags.split(), "--total-timesteps", "256", "--run-dir", str(tmp_path)]
    for _ in range(3):
        with pytest.raises(SystemExit, match="130"):
            train.main(argv)
        argv = ["--resume", str(tmp_path)]
    train.main(argv)
    assert [row["stage"] for row in read_rows(tmp_path / "progress.csv")] == [0] * 4 + [1] * 2 + [2] * 2
    taught = load_checkpoint(tmp_path / "checkpoints/warm_start.pt", "stack_cube")
    assert taught.run["global_step"] == 192
    resumed = load_checkpoint(tmp_path / "checkpoints/last.pt", "stack_cube")
    torch.testing.assert_close(resumed.training["learner"]["teacher"], taught.training["learner"]["teacher"])


def test_the_paper_preset_completes_updates(tmp_path):
    flags = "--preset paper --num-envs 2 --num-steps 8 --num-minibatches 2 --total-timesteps 32 --no-gpu-sim"
    flags += " --num-eval-envs 1 --num-eval-steps 10"
    train.main([*flags.split(), "--num-workers", "0", "--eval-episodes", "1", "--run-dir", str(tmp_path)])
    first, *rows = read_rows(tmp_path / "progress.csv")
    assert (first["global_step"], first["validation/success_rate"]) == (0, 0)
    assert [row["ppo/skipped_updates"] < 10 for row in rows] == [True, True]
    shapes = {name: tuple(weight.shape) for name, weight in stack_cube.load_policy(tmp_path).model.named_parameters()}
    assert shapes["encoders.1.summary.0.weight"] == (256, 64 * 12 * 12)
    assert (shapes["actor.0.weight"], shapes["log_std"]) == ((512, 768), (7,))


def test_training_episodes_outlast_validations(tmp_path):
    flags = "--teacher none --num-steps 4 --num-minibatches 1 --train-ep-len 6 --eval-freq 1 --total-timesteps 16"
    train.main([*SMALL.split(), *flags.split(), "--num-eval-steps", "2", "--run-dir", str(tmp_path)])
    assert [row.get("episode/length") for row in read_rows(tmp_path / "progress.csv")] == [None, 6]


def test_ppo_can_start_from_nothing_and_act_on_an_estimate(tmp_path):
    flags = "--teacher none --act-on-estimate --control-mode pd_joint_delta_pos --reward original"
    flags += " --num-steps 32 --total-timesteps 64"
    train.main([*SMALL.split(), *flags.split(), "--run-dir", str(tmp_path)])
    (row,) = read_rows(tmp_path / "progress.csv")
    assert row["ppo/learning_rate"] == 6e-4
    assert row["reward/reach"] > 0
    train.main(["--resume", str(tmp_path), "--total-timesteps", "256"])
    assert read_rows(tmp_path / "progress.csv")[-1]["supervised/loss"] < row["supervised/loss"]


@pytest.mark.parametrize(
    "flags, minibatches",
    [("--num-envs 16", 4), ("--num-envs 160", 20), ("--num-envs 160 --num-minibatches 2", 2), ("--preset paper", 32)],
)
def test_more_envs_make_more_minibatches_by_default(flags, minibatches):
    assert train.parse(flags.split())[0].ppo.num_minibatches == minibatches


@pytest.mark.parametrize(("flag", "expected"), [("--act-on-estimate", (True, 6, "adam")), ("", (False, 3, "soap"))])
def test_ppo_that_trains_the_encoders_does_not_get_the_estimating_actors_settings(flag, expected):
    config = train.parse(f"--teacher none {flag}".split())[0].flat()
    assert tuple(config[name] for name in ("act_on_estimate", "update_epochs", "optimizer")) == expected


def test_an_estimating_actor_never_reads_the_truth_and_ppo_leaves_its_encoders_alone():
    model = EstimatingPolicy(PAPER.replace(architecture="small", image_size=36, act_on_estimate=True))
    images = {name: torch.randint(256, (3, 36, 36, 3), dtype=torch.uint8) for name in model.cameras}
    obs, truth = images | {"state": torch.randn(3, STATE_SIZE)}, torch.randn(3, TRUTH_SIZE)
    prediction = model({"state": obs["state"], "truth": truth, ESTIMATE: model.estimate(obs).detach()})
    assert torch.equal(prediction.distribution.mode(), model.distribution(obs).mode())
    (prediction.distribution.mode().sum() + prediction.value.sum()).backward()
    assert {name.split(".")[0] for name, weight in model.named_parameters() if weight.grad is not None} == {
        "actor",
        "critic",
    }


def test_evaluate_prints_json_alone_and_records_videos(trained, tmp_path, capfd):
    capfd.readouterr()
    evaluate.main(["--episodes", "1", "--json", "--checkpoint", str(trained), "--out", str(tmp_path)])
    summary = json.loads(capfd.readouterr().out)
    assert summary["episodes"] == 1
    assert {"success_ci95", "grasp_rate", "mean_off_centre_mm", "strict_success_rate"} <= summary.keys()
    with imageio.get_reader(tmp_path / "episode_0.mp4") as video:
        assert video.count_frames() == summary["mean_steps"] + 20
    with h5py.File(tmp_path / "trajectories.h5") as trajectories:
        assert trajectories["traj_0/actions"].shape == (summary["mean_steps"], 5)
    assert imageio.imread(tmp_path / "failure_map.png").std() > 10


def test_onnxruntime_drives_the_env_as_the_policy_does(trained, tmp_path):
    export.main(["--checkpoint", str(trained), "--out", str(tmp_path / "policy.onnx")])
    session, policy = onnxruntime.InferenceSession(tmp_path / "policy.onnx"), stack_cube.load_policy(trained)
    metadata = {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}
    assert (metadata["control_hz"], metadata["action_scale"]) == (20, [0.005, 0.005, 0.005, 0.1, 0.2])
    assert metadata["cameras"]["wrist_rgb"]["size"] == 36
    with gymnasium.make(stack_cube.ENV_ID, **policy.env_kwargs) as env:
        obs, _ = env.reset(seed=0)
        for _ in range(10):
            (action,) = session.run(["action"], {name: group.numpy() for name, group in obs.items()})
            torch.testing.assert_close(torch.from_numpy(action), policy(obs), atol=1e-4, rtol=0)
            obs = env.step(action)[0]


def test_the_loaded_policy_reads_the_cameras_and_never_the_truth(trained):
    policy = stack_cube.load_policy(trained)
    with gymnasium.make(stack_cube.ENV_ID, **policy.env_kwargs | {"obs_mode": "rgb+state"}) as env:
        obs, _ = env.reset(seed=0)
        other_truth = obs | {"truth": torch.randn_like(obs["truth"])}
        assert torch.equal(policy(obs), policy.model.act(other_truth, deterministic=True))
        for camera in ("base_rgb", "wrist_rgb"):
            assert not torch.equal(policy(obs), policy(obs | {camera: 0 * obs[camera]}))
        assert env.step(policy(obs))[0]["state"].shape == (1, 30)


def test_a_policy_cannot_change_its_control_mode(trained, mistake):
    assert "trained on" in mistake(evaluate.main, "--checkpoint", trained, "--control-mode", "pd_joint_delta_pos")
