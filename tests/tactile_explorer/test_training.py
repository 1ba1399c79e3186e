import contextlib
import json
import re
import shutil
import signal
from unittest import mock

import gymnasium
import numpy as np
import pytest
import torch

import tactile_explorer
from benchmarks.objects.concave_parts import write_concave_parts
from common.checkpoint import load_checkpoint, load_networks
from common.logs.progress_csv import read_rows
from common.run import Run
from tactile_explorer import classify, evaluate, train
from tactile_explorer.assets.parts import built_in_parts
from tactile_explorer.config import FAST, PROJECT, CoTrainingConfig
from tactile_explorer.evaluation.episodes import play
from tactile_explorer.evaluation.evaluator import evaluate as evaluate_in_python
from tactile_explorer.models.agent import Agent, load_agent
from tactile_explorer.policy import Policy
from tactile_explorer.robot import Identifier
from tactile_explorer.sim.backends import open_simulator
from tactile_explorer.task.grid import FINGER, FREE, RIGHT, UNKNOWN
from tactile_explorer.training.grid_buffer import GridBuffer

pytestmark = pytest.mark.usefixtures("no_curves")

SMALL = "--poses 512 --num-envs 16 --num-steps 8 --buffer-size 40 --max-ep-len 20 --eval-episodes 4 --eval-share 1"
# Two cells of this grid are one of the paper's, and the parts face only one way.
COARSE = "--cell-m 0.0125 --workspace-m 0.325 --num-orientations 1"


def run_train(folder, flags):
    train.main([*flags.split(), "--run-dir", str(folder)])
    return folder


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """On parts that are gone by the time it is used."""
    root = tmp_path_factory.mktemp("trained")
    write_concave_parts(root / "parts")
    (root / "parts/tee.stl").rename(root / "parts/<b>tee.stl")
    sizes = "--poses 4096 --num-envs 128 --buffer-size 512 --add-prob 0.3 --total-timesteps 80000 --max-ep-len 150"
    with mock.patch("common.logs.run_log.RunLog.plot"):
        run_train(root / "run", f"--objects {root / 'parts'} --units mm {sizes} --eval-episodes 20 --eval-share 1")
    shutil.rmtree(root / "parts")
    return root / "run"


def test_the_pair_learns_and_evaluate_reports_it(trained, tmp_path, capfd):
    capfd.readouterr()
    evaluate.main(["--checkpoint", str(trained), "--episodes", "60", "--json", "--out", str(tmp_path)])
    summary = json.loads(capfd.readouterr().out)
    assert summary["episodes"] == 60
    assert summary["success_rate"] > 0.85
    assert summary["mean_actions"] < 80
    assert len((tmp_path / "episodes.csv").read_text().splitlines()) == 61
    assert (np.load(tmp_path / "moves.npy") >= 0).sum() / 60 == pytest.approx(summary["mean_actions"])
    assert np.load(tmp_path / "grids.npy").shape == (60, 1, 60, 60)
    page = (tmp_path / "report.html").read_text()
    assert page.count('alt="Touch map"') == 60
    assert "&lt;b&gt;tee" in page
    assert "<b>" not in page
    assert (tmp_path / "episodes.gif").read_bytes().startswith(b"GIF")


def test_the_embedding_networks_learn_the_parts_and_run_without_their_outlines(tmp_path):
    sizes = "--num-envs 64 --explorer-steps 4096 --buffer-size 1500 --discriminator-batch-size 64 --max-ep-len 40"
    budget = "--total-timesteps 40000 --eval-episodes 4 --eval-share 1"
    run_train(tmp_path, f"--network embedding {COARSE} {sizes} {budget}")
    agent = load_agent(tmp_path)
    blind = Agent(agent.config, [None] * len(agent.parts))
    load_networks(blind.modules, load_checkpoint(tmp_path, PROJECT))
    blind.verifier = agent.verifier  # It checks an answer afterwards, and can only withdraw it.
    assert play(blind, open_simulator(agent.parts, agent.config.task), 100, seed=5).success.mean() > 0.8


def test_the_all_in_one_policy_learns_its_answers_from_the_labels(tmp_path):
    sizes = "--num-envs 64 --num-steps 16 --num-minibatches 8 --max-ep-len 15 --learning-rate 0.005 --log-interval 1"
    run_train(
        tmp_path, f"--explorer all_in_one {COARSE} {sizes} --total-timesteps 16384 --eval-episodes 2 --eval-share 1"
    )
    losses = [row["ppo/extra_loss"] for row in read_rows(tmp_path / "progress.csv")]
    assert losses[-1] < 0.85 * losses[0]


def test_the_explorers_adam_lasts_through_the_rounds(tmp_path):
    run_train(tmp_path, f"{SMALL} --restart-each-round --add-prob 1 --explorer-steps 128 --total-timesteps 512")
    state = load_checkpoint(tmp_path / "checkpoints/last.pt", PROJECT).training["learner"]
    assert state["discriminator_trainer"]["rounds"] >= 2
    assert state["optimizer"]["state"][0]["step"] == 4 * FAST.ppo.update_epochs * FAST.ppo.num_minibatches


@pytest.mark.parametrize("method", [{"discriminator": "bayes"}, {"explorer": "edge"}])
def test_trained_halves_combine_with_others(trained, method):
    assert evaluate_in_python(checkpoint=trained, episodes=30, sensor_noise=0.0, **method).summary["success_rate"] > 0.8


def test_the_loaded_policy_drives_the_gymnasium_env(trained):
    policy, right = tactile_explorer.load_policy(trained), 0
    env = gymnasium.make("TactileExplorer-v0", **policy.env_kwargs)
    for seed in range(10):
        (grid, info), over = env.reset(seed=seed), False
        while policy.probabilities(grid).max() < 0.98 and not over:
            grid, _, _, over, _ = env.step(policy(grid))
        right += policy.probabilities(grid).argmax() == info["object"]
    assert right >= 8


def test_the_simulator_can_stand_in_for_a_robot(trained):
    env_kwargs = tactile_explorer.load_policy(trained).env_kwargs
    env = gymnasium.make("TactileExplorer-v0", **env_kwargs | {"start_on_border": False, "max_ep_len": 2000})
    grids = []

    def try_move(move):
        grids.append(env.step(move)[0])
        return np.array_equal(grids[-1] == FINGER, grids[-2] == FINGER)

    identifier, right = Identifier(try_move, trained), 0
    for part in range(6):
        grids.append(env.reset(seed=part, options={"object": part})[0])
        answer = identifier.identify()
        np.testing.assert_array_equal(answer.grid, grids[-1][0])
        right += answer.prediction == part
    assert right >= 5


IN_ROUNDS = (
    "--restart-each-round --collect-initial-batch --buffer-size 200 --add-prob 1 --explorer-steps 256 "
    "--discriminator-epochs 2 --first-round-epochs 2 --validation-share 0.3 --initial-batch-ep-len 10"
)


@pytest.mark.parametrize("rounds", ["", IN_ROUNDS], ids=["interleaved", "in rounds"])
def test_a_run_that_is_stopped_at_every_turn_ends_with_the_weights_of_an_unbroken_one(tmp_path, monkeypatch, rounds):
    flags, record, stops = f"{SMALL} --total-timesteps 1024 --log-interval 1 {rounds}", Run.record, []
    run_train(tmp_path / "whole", flags)

    def record_then_stop(run, steps, *args, **kwargs):
        if run.global_step + steps < 1024:
            signal.raise_signal(signal.SIGTERM)
        stops.append(steps)
        record(run, steps, *args, **kwargs)

    monkeypatch.setattr(Run, "record", record_then_stop)
    argv = [*flags.split(), "--run-dir", str(tmp_path / "broken")]
    while sum(stops) < 1024:
        with contextlib.suppress(SystemExit):
            before = len(stops)
            train.main(argv)
        assert len(stops) == before + 1
        argv = ["--resume", str(tmp_path / "broken")]
    assert {0, 128} == set(stops)
    whole, broken = (load_checkpoint(tmp_path / name / "checkpoints/last.pt", PROJECT) for name in ("whole", "broken"))
    assert whole.training["learner"]["discriminator_trainer"]["rounds"] > 1
    for role in ("explorer", "discriminator"):
        torch.testing.assert_close(broken.policy[role], whole.policy[role], atol=0, rtol=0)
    assert [row["global_step"] for row in read_rows(tmp_path / "broken/progress.csv")] == list(range(128, 1025, 128))


def test_contacts_from_workers_change_nothing(tmp_path):
    one, many = (
        load_checkpoint(run_train(tmp_path / flag, f"{SMALL} --total-timesteps 384 --{flag}"), PROJECT).policy
        for flag in ("no-multiprocess", "multiprocess")
    )
    torch.testing.assert_close(many["explorer"], one["explorer"], atol=0, rtol=0)


def test_the_paper_preset_runs_two_rounds_and_its_discriminator_learns(tmp_path):
    sizes = "--buffer-size 1500 --initial-batch-ep-len 20 --explorer-steps 1024 --num-steps 32 --total-timesteps 6656"
    epochs = "--first-round-epochs 4 --discriminator-epochs 2 --max-ep-len 30 --save-discriminator-data"
    run_train(tmp_path, f"--preset paper {COARSE} {sizes} {epochs} --no-multiprocess")
    log = (tmp_path / "log.txt").read_text()
    accuracies = re.findall(r"round (\d), epoch \d: .*held_out_accuracy ([\d.]+)", log)
    assert [turn for turn, _ in accuracies[:6]] == ["1"] * 4 + ["2"] * 2
    assert max(float(accuracy) for _, accuracy in accuracies[:6]) > 0.35  # Chance is 0.1.
    assert "ppo/policy_loss" in read_rows(tmp_path / "progress.csv")[-1]
    assert np.load(tmp_path / "discriminator_data/round_2/data.npz")["grids"].shape == (1500, 26, 26)


@pytest.mark.parametrize(
    ("flags", "networks"),
    [
        ("--explorer all_in_one", {"explorer"}),
        (f"--all-in-one --network cnn {COARSE}", {"explorer"}),
        ("--discriminator icp --icp-min-points 5 --icp-yaws 10 --reward-type sparse", {"explorer"}),
        ("--discriminator bayes --kle-rollback", {"explorer"}),
        ("--discriminator ensemble --rotate --num-rotations 2", {"explorer", "discriminator"}),
        ("--explorer info_gain", {"discriminator"}),
        ("--explorer edge --backend pybullet", {"discriminator"}),
    ],
)
def test_other_pairs_train_and_play(flags, networks, tmp_path):
    run_train(tmp_path, f"{SMALL} --total-timesteps 768 --add-prob 1 {flags}")
    assert load_checkpoint(tmp_path, PROJECT).policy.keys() == {"parts", *networks}
    policy = tactile_explorer.load_policy(tmp_path)
    grid, _ = gymnasium.make("TactileExplorer-v0", **policy.env_kwargs).reset(seed=0)
    assert policy(grid) in range(4)
    assert policy.probabilities(grid).sum() == pytest.approx(1, abs=1e-5)


OWN_VARIANTS = """
import numpy as np
from tactile_explorer.models.explorers.base import EXPLORERS, Explorer

@EXPLORERS.register("downwards")
class Downwards(Explorer):
    def act(self, inputs):
        return np.full(len(inputs.probes), 2)
"""


def test_a_users_explorer_is_found_by_name_and_a_checkpoint_never_imports_it(tmp_path, monkeypatch, mistake):
    (tmp_path / "own_explorer.py").write_text(OWN_VARIANTS)
    monkeypatch.syspath_prepend(tmp_path)
    run = run_train(tmp_path / "run", f"{SMALL} --total-timesteps 256 --explorer own_explorer:downwards")
    assert tactile_explorer.load_policy(run)(np.full((60, 60), UNKNOWN)) == 2
    content = torch.load(run / "checkpoints/last.pt")
    content["config"]["method"]["explorer"] = "not_imported:sideways"
    torch.save(content, tmp_path / "foreign.pt")
    assert "no explorer called 'sideways'" in mistake(evaluate.main, "--checkpoint", tmp_path / "foreign.pt")


def test_a_fixed_discriminator_stays_as_it_was(trained, tmp_path):
    run_train(tmp_path, f"{SMALL} --total-timesteps 512 --discriminator-path {trained} --no-train-discriminator")
    before, after = (load_checkpoint(folder, PROJECT).policy["discriminator"] for folder in (trained, tmp_path))
    torch.testing.assert_close(after, before, atol=0, rtol=0)


def test_a_discriminator_with_nothing_to_learn_from_says_so(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(GridBuffer, "split", lambda buffer: (torch.arange(0), torch.arange(10)))
    run_train(tmp_path, f"{SMALL} --total-timesteps 768 --add-prob 1")
    assert "no grids to learn from" in caplog.text


def test_the_buffer_splits_by_episode():
    buffer, keys = (
        GridBuffer(CoTrainingConfig(buffer_size=300, validation_share=0.2), (8, 8)),
        np.linspace(0, 0.99, 100),
    )
    for _ in range(3):
        buffer.add(np.arange(100), np.zeros((100, 8, 8), np.uint8), np.arange(100), keys, keys)
    training, held_out = (set(buffer.objects[rows]) for rows in buffer.split())
    assert (len(training), len(held_out), training & held_out) == (80, 20, set())


def test_classify_names_the_real_robots_recordings(reference_data, capfd):
    files = [str(reference_data / f"tactile/real_trials/object_{part}.npy") for part in range(10)]
    classify.main([*files, "--objects", str(reference_data / "tactile/polygons"), "--json"])
    results = json.loads(capfd.readouterr().out)["results"]
    assert [result["file"] for result in results] == files
    assert all(result["name"] in (None, str(part)) for part, result in enumerate(results))
    assert sum(result["prediction"] == part for part, result in enumerate(results)) >= 8


def test_mistakes(trained, tmp_path, mistake):
    grids = {
        "pickle": np.array([{}]),
        "small": np.full((9, 9), 255),
        "odd": np.ones((60, 60)),
        "empty": np.zeros((60, 60)),
    }
    for (name, grid), message in zip(
        grids.items(), ["plain NumPy", "60 × 60", "other values", "no contact"], strict=True
    ):
        np.save(tmp_path / f"{name}.npy", grid)
        assert message in mistake(classify.main, "--checkpoint", trained, tmp_path / f"{name}.npy")
    write_concave_parts(tmp_path / "other")
    (tmp_path / "other/tee.stl").unlink()
    assert "other parts" in mistake(evaluate.main, "--checkpoint", trained, "--objects", tmp_path / "other")
    assert "train one with --discriminator" in mistake(
        evaluate.main, "--checkpoint", trained, "--discriminator", "ensemble"
    )
    folder = ["--run-dir", tmp_path / "run"]
    assert "neither" in mistake(train.main, *folder, "--explorer", "edge", "--discriminator", "gt")
    assert "lower --buffer-size" in mistake(train.main, *folder, "--poses", 64, "--buffer-size", 10**11)
    assert not (tmp_path / "run").exists()


def test_a_loaded_all_in_one_policy_keeps_to_the_moves_that_it_was_trained_with():
    config = FAST.replace(explorer="all_in_one")
    policy, grid = Policy(Agent(config, built_in_parts())), np.full((60, 60), UNKNOWN, np.uint8)
    grid[29:32, 29:31], grid[30, 30] = FREE, FINGER
    assert {policy(grid) for _ in range(30)} == {RIGHT}


def test_the_cnn_gets_short_iterations_and_a_validation_that_keeps_to_its_time():
    config = train.parse(["--network", "cnn", "--minutes", "1"])[0]
    assert config.ppo.batch_size == 128
    agent = Agent(config, built_in_parts())
    episodes = play(agent, open_simulator(agent.parts, config.task), 2, seed=0, limit_s=0)
    assert (episodes.cut.tolist(), episodes.success.tolist(), episodes.actions.max()) == ([True] * 2, [False] * 2, 0)
