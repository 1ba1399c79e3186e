"""A run that is killed, fills its disk or diverges keeps its last good checkpoint."""

import contextlib
import re
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch

from common.checkpoint import Checkpoint, load_checkpoint
from common.config import Launch
from common.errors import RunError, UserError
from common.run import Run
from common.run import folder as run_folder
from tests.common.test_run import logged_steps
from tests.common.toys import CopyTheCue, toy_config, train_toy

pytestmark = pytest.mark.usefixtures("no_curves")

RESUME = Launch(resume=True)
ALL_STEPS = list(range(16, 129, 16))

KILLED_IN_MID_WRITE = """
import os, pathlib, signal, sys
from common.envs.parallel import WorkerEnv
from tests.common.toys import Counter
from tests.common.toys import toy_config
from tests.common.toys import train_toy

def write_half_and_die(path, content):
    with path.open("wb") as file:
        file.write(content[: len(content) // 2])
    os.kill(os.getpid(), signal.SIGKILL)

def sabotage(run):
    if run.iteration == 5:
        pathlib.Path.write_bytes = write_half_and_die

env = WorkerEnv(Counter, 1, 1)
env.reset(0)
env._workers[0].request("misbehave", "hang")
print(env._workers[0]._process.pid, flush=True)
train_toy(toy_config(sys.argv[1]), before_record=sabotage)
"""


def saved_step(folder):
    return load_checkpoint(folder / "checkpoints/last.pt", "toy").run["global_step"]


def test_a_kill_in_mid_write_loses_no_checkpoint_and_leaves_no_worker(tmp_path):
    command = [sys.executable, "-c", KILLED_IN_MID_WRITE, tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=Path(__file__).parents[2]) as process:
        worker = psutil.Process(int(process.stdout.readline()))
    assert process.returncode == -signal.SIGKILL
    with contextlib.suppress(psutil.NoSuchProcess):
        for _ in range(200):
            if worker.status() == psutil.STATUS_ZOMBIE:
                break
            time.sleep(0.1)
        assert worker.status() == psutil.STATUS_ZOMBIE
    assert list(tmp_path.rglob("*.partial"))
    assert (saved_step(tmp_path), logged_steps(tmp_path)[-1]) == (64, 96)
    train_toy(toy_config(tmp_path), RESUME)
    assert logged_steps(tmp_path) == ALL_STEPS
    assert list(map(int, re.findall(r"^global_step +(\d+)", (tmp_path / "log.txt").read_text(), re.M))) == ALL_STEPS
    assert not list(tmp_path.rglob("*.partial"))


@pytest.mark.parametrize("where", [(Checkpoint, "save"), (Run, "record")])
def test_a_run_that_dies_at_its_very_start_resumes(tmp_path, where):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(*where, lambda *args: 1 / 0)
        train_toy(toy_config(tmp_path))
    train_toy(toy_config(tmp_path), RESUME)
    assert logged_steps(tmp_path) == ALL_STEPS


def test_resuming_never_starts_again_over_a_runs_history(tmp_path):
    train_toy(toy_config(tmp_path))
    (tmp_path / "checkpoints/last.pt").unlink()
    with pytest.raises(UserError, match="no checkpoint"):
        train_toy(toy_config(tmp_path, total_timesteps=256), RESUME)
    assert logged_steps(tmp_path) == ALL_STEPS


def test_a_second_process_is_refused_before_it_builds_anything(tmp_path):
    train_toy(toy_config(tmp_path))
    with run_folder.lock_folder(tmp_path), pytest.raises(UserError, match="another process"):
        Run("toy", toy_config(tmp_path, total_timesteps=256), RESUME)


def test_last_is_never_a_minute_old(tmp_path, monkeypatch):
    now, ages = [time.monotonic()], []
    monkeypatch.setattr(time, "monotonic", lambda: now[0])

    def twenty_five_seconds_pass(run):
        now[0] += 25
        ages.append(25 * (run.iteration + 1 - saved_step(tmp_path) // 16))

    train_toy(toy_config(tmp_path, eval_share=1), before_record=twenty_five_seconds_pass)
    assert max(ages) < 60


@pytest.mark.parametrize("room_bytes", [300, 6000])
def test_a_full_disk_stops_the_run_with_its_cure(tmp_path, room_bytes):
    """A limit on file size stands in for the disk. The smaller one stops a log, and the larger one a checkpoint."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill(run):
        if run.iteration == 2:
            largest_log = max(path.stat().st_size for path in tmp_path.iterdir() if path.suffix in (".txt", ".csv"))
            resource.setrlimit(resource.RLIMIT_FSIZE, (largest_log + room_bytes, limits[1]))

    try:
        with pytest.raises(RunError, match=r"disk is full.*--resume"):
            train_toy(toy_config(tmp_path), before_record=fill)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert saved_step(tmp_path) == 32
    train_toy(toy_config(tmp_path), RESUME)
    assert logged_steps(tmp_path) == ALL_STEPS


@pytest.mark.parametrize("field", ["reward", "obs"])
def test_a_value_that_is_not_finite_stops_the_run_before_it_is_saved(tmp_path, monkeypatch, field):
    step = CopyTheCue.step
    spoiled = {"reward": torch.full((8,), torch.nan), "obs": {"state": torch.full((8, 1), torch.nan)}}[field]

    def spoil(run):
        if run.iteration == 4:
            monkeypatch.setattr(CopyTheCue, "step", lambda *args: step(*args)._replace(**{field: spoiled}))

    with pytest.raises(RunError, match="not finite"):
        train_toy(toy_config(tmp_path), before_record=spoil)
    saved = load_checkpoint(tmp_path / "checkpoints/last.pt", "toy")
    assert saved.run["global_step"] == 64
    assert all(weight.isfinite().all() for weight in saved.policy["model"].values())
