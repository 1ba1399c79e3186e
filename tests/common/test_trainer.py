"""Ranking, validation schedules and resuming, through the trainer that all projects share."""

import signal
import threading
import time

import pytest
import torch

from common.checkpoint import load_checkpoint
from common.config import Launch
from common.envs.parallel import spread, spread_beside
from common.errors import UserError
from common.logs.progress_csv import read_rows
from common.ppo import PPO
from common.rollout import Collector
from common.run import Run, heartbeat
from common.run.trainer import Trainer
from tests.common.toys import CopyTheCue, Counter, Tiny, toy_config

pytestmark = pytest.mark.usefixtures("no_curves")

RESUME = Launch(resume=True)


class ToyTrainer(Trainer):
    saved_attributes = ("rounds",)

    def __init__(self, config, launch=None, validations=(), stop_at=None):
        model = Tiny()
        super().__init__(Run("toy", config, launch), {"model": model})
        self.ppo, self.collector = PPO(model, config.ppo), Collector(CopyTheCue(8), self.run.env_seed)
        self.validations, self.stop_at, self.rounds = iter(validations), stop_at, 0

    def iterate(self, progress):
        rollout, metrics = self.ppo.iterate(self.collector, progress)
        self.window.add(rollout.episodes)
        self.rounds += 1
        if self.rounds == self.stop_at:
            signal.raise_signal(signal.SIGTERM)
        return rollout.size, metrics | {"round": self.rounds, "measured": self.rounds}

    def evaluate(self, episodes, seed):
        return dict(zip(("success_rate", "mean_steps"), next(self.validations, (0.5, 1.0)), strict=True))

    def stateful(self):
        return {"optimizer": self.ppo.optimizer}


def validated_steps(folder):
    return [row["global_step"] for row in read_rows(folder / "progress.csv") if "validation/score" in row]


@pytest.mark.parametrize(
    ("better", "worse"),
    [
        ((0.9, 200, 100), (0.1, 0, 100)),
        ((0.9, 200, 100), (0.5, 0, 100)),
        ((0.99, 40, 2000), (1.0, 40, 16)),
        ((1.0, 40, 100), (1.0, 47, 100)),
        ((0.01, 200, 100), (0.0, 5, 100)),
    ],
)
def test_success_ranks_first_then_certainty_and_speed(tmp_path, better, worse):
    trainer, names = ToyTrainer(toy_config(tmp_path)), ("success_rate", "mean_steps", "episodes")
    first, second = (trainer.score(dict(zip(names, figures, strict=True))) for figures in (better, worse))
    assert first > second


def test_intervals_can_count_episodes(tmp_path, monkeypatch):
    def iterate(trainer, progress):
        trainer.window.add({"success": torch.ones(3)})
        return 100, {}

    monkeypatch.setattr(ToyTrainer, "iterate", iterate)
    intervals = {"interval_unit": "episodes", "log_interval": 7, "save_interval": 10}
    ToyTrainer(toy_config(tmp_path).replace(total_timesteps=800, eval_share=1, **intervals)).train()
    assert [row["global_step"] for row in read_rows(tmp_path / "progress.csv")] == [300, 500, 700, 800]
    kept = [load_checkpoint(path, "toy") for path in sorted(tmp_path.glob("checkpoints/step_*"))]
    assert [(checkpoint.run["global_step"], checkpoint.training) for checkpoint in kept] == [(400, None), (700, None)]


def test_a_row_has_a_counters_last_value_and_a_measurements_mean(tmp_path):
    ToyTrainer(toy_config(tmp_path, log_interval=2)).train()
    assert [(row["round"], row["measured"]) for row in read_rows(tmp_path / "progress.csv")][:2] == [(2, 1.5), (4, 3.5)]


def test_an_extended_run_validates_at_the_shares_of_its_new_budget(tmp_path):
    ToyTrainer(toy_config(tmp_path)).train()
    trainer = ToyTrainer(toy_config(tmp_path, total_timesteps=512), RESUME)
    assert trainer.run.budget_ratio == 0.25
    trainer.train()
    assert validated_steps(tmp_path) == [32, 64, 96, 128, 256, 384, 512]
    assert trainer.rounds == 32


def test_a_best_checkpoint_that_was_scored_by_another_rule_is_scored_again(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(ToyTrainer, "score", lambda trainer, figures: 100.0)
        ToyTrainer(toy_config(tmp_path, eval_share=1, eval_episodes=16)).train()
    config = toy_config(tmp_path, total_timesteps=176, eval_freq=1, eval_episodes=16)
    ToyTrainer(config, RESUME, [(0.25, 1.0), (0.75, 1.0), (0.5, 1.0)], stop_at=11).train()
    assert load_checkpoint(tmp_path, "toy").run["global_step"] == 160


def test_a_signal_in_the_last_iteration_lets_the_run_finish(tmp_path, caplog):
    ToyTrainer(toy_config(tmp_path / "my run"), stop_at=8).train()
    assert validated_steps(tmp_path / "my run")[-1] == 128
    assert caplog.messages[-1].endswith(f"evaluate --checkpoint '{tmp_path}/my run'")
    with pytest.raises(UserError, match="used its budget"):
        ToyTrainer(toy_config(tmp_path / "my run"), RESUME)


def test_a_run_that_was_stopped_just_short_of_its_minutes_can_be_resumed(tmp_path, caplog):
    config = toy_config(tmp_path / "my run", minutes=5, total_timesteps=10_000)
    with pytest.raises(KeyboardInterrupt):
        ToyTrainer(config, stop_at=2).train()
    assert caplog.messages[-1].endswith(f"--resume '{tmp_path}/my run'")
    ToyTrainer(config, Launch(resume=True, started=time.monotonic() - 300)).train()
    assert validated_steps(tmp_path / "my run") == [48]
    assert "only 48 steps, so it has hardly trained" in caplog.text


def test_a_long_iteration_shows_that_it_is_alive(monkeypatch):
    said = threading.Event()
    monkeypatch.setattr(heartbeat, "_INTERVAL_S", 0.001)
    monkeypatch.setattr(heartbeat, "notice", lambda message: "taken 45 s" in message and said.set())
    with heartbeat.heartbeat(lambda: 45.0):
        assert said.wait(30)


def test_envs_beside_others_share_their_processes_and_leave_their_episodes_alone():
    with spread(Counter, 3, num_workers=1) as training:
        training.reset(2)
        training.step(torch.zeros(3))
        with spread_beside(training, Counter, 2) as validation:
            assert validation.reset(0)["state"].tolist() == [[0], [0]]
        assert training.step(torch.zeros(3)).reward.tolist() == [2, 2, 2]
