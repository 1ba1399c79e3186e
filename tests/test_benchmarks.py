import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces

from benchmarks import learning, reproduce
from benchmarks.speed.history import History
from benchmarks.speed.networks import SharedBody, two_mlps
from benchmarks.speed.peer import Peer
from benchmarks.speed.tasks import TASKS
from common.config import PPOConfig


def test_a_score_is_the_mean_return_of_the_latest_episodes():
    history = History()
    history.add(np.array([[1.0, 2], [1, 2]]), np.array([[False, False], [True, False]]))
    history.add(np.array([[5.0, 2], [7, 2]]), np.array([[True, False], [False, True]]))
    assert history.scores(every=2, window=2) == [None, (5 + 8) / 2]


@pytest.mark.parametrize("name", ["cartpole", "tactile_simulator", "cluttergen", "stack_cube"])
def test_sb3_trains_a_network_of_the_same_size_as_ours(name, request):
    if name == "stack_cube":
        request.getfixturevalue("vulkan")
    problem, config = TASKS[name].build(2), PPOConfig(2, 52, update_epochs=1, num_minibatches=1)
    with problem.env:
        learner = Peer(problem, config, 0, History())
        before = [weight.clone() for weight in learner.ppo.policy.parameters()]
        learner.iterate()
    ours = two_mlps(4, 2) if problem.body is None else SharedBody(problem.body, problem.actions)
    assert sum(map(torch.numel, ours.parameters())) == sum(map(torch.numel, before))
    assert isinstance(problem.actions, spaces.Box) == hasattr(learner.ppo.policy, "log_std")
    assert not all(map(torch.equal, before, learner.ppo.policy.parameters()))


def test_the_learning_benchmark_measures_both_learners_once(tmp_path, monkeypatch, capsys):
    tiny = learning.TASKS["memory"]._replace(steps=8, peer_envs=1, peer_settings={"n_steps": 8, "batch_size": 8})
    for name, value in ("TASKS", {"tiny": tiny}), ("SEEDS", (1,)), ("EPISODES", 1):
        monkeypatch.setattr(learning, name, value)
    learning.learning(out=tmp_path)
    results = json.loads((tmp_path / "learning.json").read_text())
    assert [5 < results[f"tiny, {learner}, seed 1"]["mean_return"] < 500 for learner in ("ours", "SB3")] == [True] * 2
    monkeypatch.delattr(learning, "measure")
    learning.learning(out=tmp_path)
    assert capsys.readouterr().out.count("| tiny ") == 2


def test_the_kept_results_are_complete_and_make_a_report(tmp_path, monkeypatch):
    shutil.copytree(Path(reproduce.__file__).parent / "results", tmp_path, dirs_exist_ok=True)
    monkeypatch.delattr("benchmarks.commands.run_module")
    reproduce.reproduce(out=tmp_path)
    report = (tmp_path / "report.md").read_text()
    assert all(f"| {name} " in report for name in reproduce.EXPERIMENTS)
