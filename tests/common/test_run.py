import json
import os
import signal
import time

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from common.checkpoint import FORMAT, Checkpoint, load_checkpoint
from common.config import Launch
from common.errors import UserError
from common.logs.progress_csv import read_rows
from common.run import budget
from common.run import folder as run_folder
from common.run.seeds import Stream, derive_seed
from common.storage.files import atomic_write, partial_path, remove_partial_files
from tests.common.toys import ToyLearner, toy_config, train_toy

pytestmark = pytest.mark.usefixtures("no_curves")


def logged_steps(folder):
    events = EventAccumulator(str(folder / "tensorboard")).Reload().Scalars("success_rate")
    assert [event.step for event in events] == [row["global_step"] for row in read_rows(folder / "progress.csv")]
    return [event.step for event in events]


def test_a_run_folder_holds_everything_and_best_is_the_best(tmp_path, monkeypatch):
    monkeypatch.undo()  # It draws its curves.
    train_toy(toy_config(tmp_path), scores=[0.1, 0.9, 0.3, 0.2])
    assert {"config.json", "log.txt", "progress.csv", "curves.png"} <= {path.name for path in tmp_path.iterdir()}
    assert logged_steps(tmp_path) == list(range(16, 129, 16))
    assert len(list(tmp_path.glob("checkpoints/step_*.pt"))) == 4
    assert load_checkpoint(tmp_path, "toy").run["global_step"] == 64
    assert torch.load(tmp_path / "checkpoints/last.pt", weights_only=True)["run"]["global_step"] == 128
    assert EventAccumulator(str(tmp_path / "tensorboard")).Reload().Tags()["tensors"] == ["settings/text_summary"]
    assert json.loads((tmp_path / "config.json").read_text())["settings"]["ppo"]["num_envs"] == 8
    # A value is in the rows that measured it, and is not repeated in the others.
    assert [row.get("validation/score") for row in read_rows(tmp_path / "progress.csv")][:4] == [None, 0.1, None, 0.9]
    with pytest.raises(UserError, match="in use"):
        train_toy(toy_config(tmp_path))
    with pytest.raises(UserError, match="used its budget"):
        train_toy(toy_config(tmp_path), Launch(resume=True))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_the_run(tmp_path, number):
    with pytest.raises(KeyboardInterrupt):
        train_toy(toy_config(tmp_path), before_record=lambda run: run.iteration == 2 and os.kill(os.getpid(), number))
    assert load_checkpoint(tmp_path / "checkpoints/last.pt", "toy").run["global_step"] == 48


def test_logs_neither_lose_nor_repeat_a_row_after_a_crash(tmp_path):
    with pytest.raises(ZeroDivisionError):
        train_toy(toy_config(tmp_path, eval_share=0.5), before_record=lambda run: 1 / (run.iteration - 6))
    assert logged_steps(tmp_path)[-1] == 96
    with (tmp_path / "progress.csv").open("a") as file:
        file.write("11")
    learner = train_toy(toy_config(tmp_path, eval_share=0.5), Launch(resume=True))
    assert logged_steps(tmp_path) == list(range(16, 129, 16))
    assert learner.ppo.optimizer.state_dict()["state"][0]["step"] == 8 * 16


def test_an_eval_freq_of_one_validates_every_iteration(tmp_path):
    train_toy(toy_config(tmp_path, eval_freq=1))
    assert ["validation/score" in row for row in read_rows(tmp_path / "progress.csv")] == [True] * 8


def test_seed_zero_is_a_seed_like_any_other(tmp_path):
    first, again, other = (
        train_toy(toy_config(tmp_path / name, seed=seed)).ppo.model.actor[0].weight
        for name, seed in (("first", 0), ("again", 0), ("other", 1))
    )
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


def test_a_second_process_is_kept_out(tmp_path):
    with (
        run_folder.lock_folder(tmp_path),
        pytest.raises(UserError, match="another process"),
        run_folder.lock_folder(tmp_path),
    ):
        pass


def test_a_time_budget_counts_earlier_runs_and_keeps_time_back_for_the_end(monkeypatch):
    now = [1000.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    limits = budget.Budget(10, minutes=2, started=990.0, steps=500, earlier_s=40.0)
    limits.closing_s = 8.0
    while not limits.spent:
        now[0] += 5
        limits.advance(1, 5.0)
    assert 100 <= limits.elapsed_s <= 120 - 8
    assert limits.progress > 0.95


@pytest.mark.parametrize(("episode_steps", "episodes"), [(0.001, 1000), (0.1, 35), (5, 16)])
def test_long_episodes_shorten_a_validation(tmp_path, monkeypatch, episode_steps, episodes):
    monkeypatch.setattr(ToyLearner, "episode_steps", episode_steps)
    train_toy(toy_config(tmp_path, eval_episodes=1000, eval_share=1))
    assert read_rows(tmp_path / "progress.csv")[-1]["validation/episodes"] == episodes


def test_seed_streams_cannot_meet():
    seeds = {stream: [derive_seed(stream, key) for key in range(200)] for stream in Stream}
    assert max(seeds[Stream.TRAINING]) + 10**6 < min(seeds[Stream.VALIDATION])
    assert max(seeds[Stream.VALIDATION]) + 10**6 < min(seeds[Stream.EVALUATION])
    assert derive_seed(Stream.TRAINING, 1) != derive_seed(Stream.TRAINING, 1, 0)


class RunsCode:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_bad_checkpoints_are_named_and_never_run(tmp_path):
    good = tmp_path / "good.pt"
    Checkpoint("toy", {}, {"weight": torch.ones(3)}, {}).save(good)
    (tmp_path / "cut.pt").write_bytes(good.read_bytes()[:200])
    torch.save({"weight": torch.ones(3)}, tmp_path / "foreign.pt")
    torch.save({"format": FORMAT + 1, "project": "toy"}, tmp_path / "newer.pt")
    torch.save(RunsCode(tmp_path / "ran"), tmp_path / "code.pt")
    problems = {
        "missing": "no checkpoint",
        "cut": "cut off",
        "foreign": "not a tabletop",
        "newer": "upgrade",
        "code": "not a",
    }
    for name, message in problems.items():
        with pytest.raises(UserError, match=message):
            load_checkpoint(tmp_path / f"{name}.pt", "toy")
    assert not (tmp_path / "ran").exists()
    with pytest.raises(UserError, match="belongs to toy"):
        load_checkpoint(good, "cluttergen")


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "last.pt"
    path.write_text("good")
    with pytest.raises(OSError, match="full"), atomic_write(path) as temporary:
        temporary.write_text("half")
        raise OSError("the disk is full")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["good"]


def test_what_a_killed_process_left_is_removed_and_what_a_living_one_writes_stays(tmp_path):
    (tmp_path / "scenes" / ".scene.99999999.partial").mkdir(parents=True)
    (tmp_path / ".last.pt.99999999.partial").touch()
    partial_path(tmp_path / "last.pt").touch()
    remove_partial_files(tmp_path)
    assert set(tmp_path.rglob("*")) == {tmp_path / "scenes", partial_path(tmp_path / "last.pt")}


def test_a_run_removes_a_partial_file_whose_writers_id_is_in_use_again(tmp_path):
    (stale := partial_path(tmp_path / "config.json")).touch()
    with run_folder.lock_folder(tmp_path):
        assert not stale.exists()
