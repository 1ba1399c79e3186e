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
from common.run import Run, heartbeat, validation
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
        self.seeds, self.weights = [], []

    def iterate(self, progress):
        rollout, metrics = self.ppo.iterate(self.collector, progress)
        self.window.add(rollout.episodes)
        self.rounds += 1
        if self.rounds == self.stop_at:
            signal.raise_signal(signal.SIGTERM)
        return rollout.size, metrics | {"round": self.rounds, "measured": self.rounds}

    def evaluate(self, episodes, seed):
        self.seeds.append(seed)
        self.weights.append(self.ppo.model.actor[0].weight.sum().item())
        return dict(zip(("success_rate", "mean_steps"), next(self.validations, (0.5, 1.0)), strict=True))

    def stateful(self):
        return {"optimizer": self.ppo.optimizer}


def validated_steps(folder):
    return [row["global_step"] for row in read_rows(folder / "progress.csv") if "validation/score" in row]


def best_step(folder):
    return load_checkpoint(folder, "toy").run["global_step"]


@pytest.mark.parametrize(
    ("rates", "best"),
    [
        ([0.6, 0.55], 128),
        # Where the first validation is far better, both policies are tested again: the earlier, then the later.
        ([0.9, 0.5, 0.55, 0.5], 128),
        ([0.9, 0.5, 0.9, 0.85], 128),
        ([0.9, 0.5, 0.9, 0.5], 64),
    ],
)
def test_an_earlier_policy_is_best_only_if_it_wins_a_retest_too(tmp_path, monkeypatch, rates, best):
    monkeypatch.setattr(validation, "_PILOT_EPISODES", 100)
    trainer = ToyTrainer(toy_config(tmp_path, eval_share=0.5), validations=[(rate, 1.0) for rate in rates])
    trainer.train()
    assert best_step(tmp_path) == best
    assert len(set(trainer.seeds)) == 1 + (len(rates) == 4)
    first, last = trainer.weights[:2]
    assert trainer.weights == [first, last, first, last][: len(rates)]
    assert trainer.ppo.model.actor[0].weight.sum().item() == last != first


def test_best_keeps_up_with_a_run_that_is_stopped_between_validations(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        ToyTrainer(toy_config(tmp_path, eval_share=0.5), validations=[(1.0, 1.0)], stop_at=7).train()
    assert best_step(tmp_path) == 112
    ToyTrainer(toy_config(tmp_path, eval_share=0.5), RESUME, [(0.0, 1.0), (1.0, 1.0), (0.0, 1.0)]).train()
    assert best_step(tmp_path) == 64


def test_a_run_can_validate_before_it_learns(tmp_path):
    ToyTrainer(toy_config(tmp_path, eval_share=1, eval_at_start=True)).train()
    assert validated_steps(tmp_path) == [0, 128]


def test_a_run_resumes_after_a_spreadsheet_saved_its_progress(tmp_path):
    ToyTrainer(toy_config(tmp_path, eval_share=1)).train()
    (tmp_path / "progress.csv").write_text((tmp_path / "progress.csv").read_text().replace(",", ";"))
    ToyTrainer(toy_config(tmp_path, eval_share=1, total_timesteps=160), RESUME).train()
    assert validated_steps(tmp_path) == [128, 160]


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
