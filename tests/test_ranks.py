"""Two ranks under torchrun, on loopback."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from common.checkpoint import load_checkpoint
from common.logs.progress_csv import read_rows
from tactile_explorer import train
from tests.two_ranks import RUNS


@pytest.fixture(scope="module")
def folder(tmp_path_factory, vulkan):
    folder = tmp_path_factory.mktemp("ranks")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    torchrun = f"torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    command = [sys.executable, "-m", *torchrun.split(), "-m", "tests.two_ranks", folder, *RUNS]
    subprocess.run(command, cwd=Path(__file__).parent.parent, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, check=True)
    return folder


def states(folder, project):
    return [torch.load(folder / f"{project}-{rank}.pt") for rank in range(2)]


@pytest.mark.parametrize(("project", "batch"), [("tactile_explorer", 64), ("cluttergen", 64), ("stack_cube", 16)])
def test_the_ranks_play_apart_and_end_with_identical_weights(folder, project, batch):
    first, second = states(folder, project)
    assert first["seed"] != second["seed"]
    roles = first["policy"].keys() & {"model", "explorer", "discriminator"}
    assert roles
    for role in roles:
        torch.testing.assert_close(first["policy"][role], second["policy"][role], atol=0, rtol=0)
    steps = [row["global_step"] for row in read_rows(folder / project / "progress.csv")]
    assert steps == list(range(2 * batch, steps[-1] + 1, 2 * batch))
    assert "Resuming" in (folder / project / "log.txt").read_text()


def test_the_normaliser_counts_the_steps_of_both(folder):
    assert (
        load_checkpoint(folder / "stack_cube/checkpoints/last.pt", "stack_cube").policy["model"]["normalizer.count"]
        == 192
    )


@pytest.mark.parametrize("project", ["tactile_explorer", "stack_cube"])
def test_the_kl_guard_acted(folder, project):
    assert any(row.get("ppo/skipped_updates") for row in read_rows(folder / project / "progress.csv"))


def test_the_curriculum_moves_on_together(folder):
    first, second = (state["training"]["curriculum"]["milestones"] for state in states(folder, "cluttergen"))
    assert first == second == json.loads((folder / "cluttergen/curriculum.json").read_text())["milestones"]
    assert len(first) == 1


def test_each_rank_resumes_with_its_own_episodes(folder):
    first, second = (state["training"] for state in states(folder, "tactile_explorer"))
    assert first["discriminator_trainer"]["rounds"] == second["discriminator_trainer"]["rounds"] > 1
    assert not torch.equal(first["env"]["scenes"]["yaws"], second["env"]["scenes"]["yaws"])


def test_one_process_cannot_resume_what_two_began(folder, mistake):
    assert "trained by 2 processes" in mistake(train.main, "--resume", folder / "tactile_explorer", "--minutes", 99)
