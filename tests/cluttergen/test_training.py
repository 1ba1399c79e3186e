import json
import shutil
import statistics

import gymnasium
import pytest
import torch
from PIL import Image

import cluttergen
from cluttergen import evaluate, train
from cluttergen.assets.pool import AssetPool
from cluttergen.config import FAST
from cluttergen.env import build_envs
from cluttergen.evaluation.evaluator import evaluate as evaluate_in_python
from cluttergen.policy import build_model
from cluttergen.task.observations import RESTING_ACTION
from cluttergen.training.curriculum import Curriculum
from common.envs.base import stack_arrays
from common.logs.progress_csv import read_rows
from tests.cluttergen.model_files import write_shelf

SMALL = (
    "--num-objects 4 --num-envs 16 --reward-episodes 30 --eval-episodes 4 --eval-share 1 --grid-cells 6 --no-use-bf16"
)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    flags = "--num-workers 0 --total-timesteps 6144 --table-half-extents 0.18 0.22 0.35"
    train.main([*SMALL.split(), *flags.split(), "--run-dir", str(folder)])
    return folder


def test_the_policy_learns_through_the_curriculum(trained):
    rows = read_rows(trained / "progress.csv")
    assert (rows[0]["objects"], rows[-1]["objects"]) == (2, 4)
    settled = [row["calm_attempts"] for row in rows if row["objects"] == 4]
    assert statistics.fmean(settled[-3:]) > statistics.fmean(settled[:3]) + 0.15
    record = json.loads((trained / "curriculum.json").read_text())
    assert [milestone["objects"] for milestone in record["milestones"]] == [2]
    assert len(record["calm_attempts_by_object"]) == 10


def test_a_run_resumes_in_its_stage_with_a_worker(trained, no_curves):
    train.main(["--resume", str(trained), "--total-timesteps", "6656", "--num-workers", "1"])
    rows = read_rows(trained / "progress.csv")
    assert [row["global_step"] for row in rows] == list(range(256, 6657, 256))
    assert rows[-2]["objects"] == 4


def test_evaluate_prints_json_alone_and_draws_the_scenes(trained, tmp_path, capfd):
    capfd.readouterr()
    flags = "--episodes 5 --json --num-objects 3 --num-workers 0"
    evaluate.main([*flags.split(), "--checkpoint", str(trained), "--out", str(tmp_path)])
    summary = json.loads(capfd.readouterr().out)
    assert summary["episodes"] == 5
    assert {"success_ci95", "calm_rate", "mean_attempts", "mean_settle_steps", "coverage"} <= summary.keys()
    assert summary["success_rate"] >= 0.8
    assert list(summary["placed_at_least"]) == ["1", "2", "3"]
    assert len(Image.open(tmp_path / "scenes.png").getcolors(10**6)) > 100


def test_the_loaded_policy_drives_the_gymnasium_env(trained):
    policy = cluttergen.load_policy(trained)
    env = gymnasium.make("ClutterGen-v0", **policy.env_kwargs)
    (obs, _), over = env.reset(seed=0), False
    while not over:
        obs, _, over, _, info = env.step(policy(obs))
    assert (info["placed"], info["success"]) == (4, True)


def test_variety_changes_training_and_not_the_task(tmp_path, no_curves):
    flags = "--variety 6 --num-workers 0 --total-timesteps 256 --no-use-curriculum"
    train.main([*SMALL.split(), *flags.split(), "--run-dir", str(tmp_path)])
    names = json.loads((tmp_path / "curriculum.json").read_text())["calm_attempts_by_object"]
    assert list(names) == [f"generated_{index}" for index in range(6)]
    assert cluttergen.load_policy(tmp_path).env_kwargs["objects"][0].name == "soup_can"


def test_a_checkpoint_keeps_its_support(tmp_path, no_curves):
    support = ["--support", str(write_shelf(tmp_path / "shelf")), "--run-dir", str(tmp_path / "run")]
    train.main([*SMALL.split(), *support, "--num-workers", "0", "--total-timesteps", "256", "--random-policy"])
    shutil.rmtree(tmp_path / "shelf")
    env = gymnasium.make("ClutterGen-v0", **cluttergen.load_policy(tmp_path / "run").env_kwargs).unwrapped
    assert [len(site.support.levels) for site in env.sites] == [2]
    assert evaluate_in_python(checkpoint=tmp_path / "run", policy="free_spot", episodes=2).summary["success_rate"] > 0


def test_the_baselines_rank_as_they_should():
    settings = {"episodes": 8, "num_objects": 6, "num_workers": 0}
    random, rrs, free_spot = (
        evaluate_in_python(policy=name, **settings).summary for name in ("random", "rrs", "free_spot")
    )
    assert random["success_rate"] < rrs["success_rate"] <= free_spot["success_rate"]
    assert free_spot["mean_attempts"] < rrs["mean_attempts"]


@pytest.mark.parametrize("distribution", ["beta", "normal"])
def test_the_policy_ignores_the_order_of_points_and_acts_in_its_cell(household, distribution):
    env = build_envs(FAST, AssetPool(list(household.values()), []), 8)
    model, obs = build_model(FAST.replace(distribution=distribution)), env.reset(0)
    for _ in range(4):
        obs = env.step(model.act(obs)).obs
    shuffled = obs | {name: obs[name][:, torch.randperm(obs[name].shape[1])] for name in ("scene", "object")}
    torch.testing.assert_close(model(shuffled).value, model(obs).value)
    assert not torch.allclose(model(obs | {"scene": 0 * obs["scene"]}).value, model(obs).value)
    sample = model(obs).distribution.sample()
    action = model(obs).distribution.to_env(sample)
    assert ((action[:, :2] * 12).floor() @ torch.tensor([12.0, 1])).tolist() == sample[:, 0].tolist()
    assert ((action[:, 2] - obs["context"][:, RESTING_ACTION]) * 2 * obs["context"][:, 2]).abs().max() <= 0.0001


def test_a_stage_ends_only_on_a_full_window_and_restarts_the_schedule():
    curriculum = Curriculum(FAST.replace(num_objects=5, reward_episodes=10, rollout_episodes=4))
    assert not curriculum.update(torch.ones(9), 0.1, 100)
    assert not curriculum.update(torch.zeros(7), 0.15, 150)
    assert curriculum.update(torch.ones(5), 0.2, 200)
    assert (curriculum.num_objects, curriculum.num_steps) == (4, 80)
    assert curriculum.schedule(0.6) == pytest.approx(0.5)
    assert not curriculum.update(torch.ones(9), 0.3, 300)
    assert curriculum.update(torch.ones(1), 0.3, 310)
    assert not curriculum.update(torch.ones(50), 0.4, 400)
    assert curriculum.num_objects == 5


def test_training_episodes_outlast_validations(tmp_path, no_curves):
    flags = "--num-workers 0 --num-envs 4 --num-steps 1 --total-timesteps 24 --eval-freq 1 --eval-episodes 1"
    train.main([*SMALL.split(), *flags.split(), "--run-dir", str(tmp_path)])
    assert read_rows(tmp_path / "progress.csv")[-1]["episode/length"] >= 2


def test_in_bfloat16_an_update_begins_at_the_rollouts_probabilities():
    env = gymnasium.make("ClutterGen-v0", grid_cells=4)
    obs, model = stack_arrays([env.reset(seed=seed)[0] for seed in range(4)]), build_model(FAST.replace(grid_cells=4))
    with torch.autocast("cpu", torch.bfloat16):
        distribution = model.distribution(obs)
    sample = distribution.sample()
    with torch.autocast("cpu", torch.bfloat16):
        in_update = distribution.log_prob(sample)
    assert torch.equal(distribution.log_prob(sample), in_update)
