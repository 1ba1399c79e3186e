"""Ordinary mistakes, at each project's own commands: one line, status 2, and no folder left behind."""

import importlib
import json
from types import SimpleNamespace

import psutil
import pytest
import torch

from common.checkpoint import FORMAT, Checkpoint
from common.config import RUN_FORMAT
from tests.test_packages import PROJECTS

LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"


def command(project, name):
    return importlib.import_module(f"{project}.{name}").main


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder, text in {"empty": None, "lfs": LFS_POINTER, "broken": "solid\nfacet normal"}.items():
        (tmp_path / folder).mkdir()
        for name in ("a.stl", "b.stl") if text else (".DS_Store",):
            (tmp_path / folder / name).write_text(text or "")
    Checkpoint("toy", {}, {}, {}).save(tmp_path / "toy.pt")
    (tmp_path / "cut.pt").write_bytes((tmp_path / "toy.pt").read_bytes()[:300])
    torch.save({"actor.weight": torch.ones(3)}, "weights.pt")
    torch.save({"format": "1", "project": "toy"}, "odd.pt")
    torch.save({"format": FORMAT + 1, "project": "toy"}, "newer.pt")
    (tmp_path / "newer.json").write_text(json.dumps({"format": RUN_FORMAT + 1, "settings": {}}))
    (tmp_path / "odd.json").write_text(json.dumps({"format": "1", "settings": {}}))
    (tmp_path / "toy.json").write_text(json.dumps({"project": "toy", "settings": {}}))
    (tmp_path / "cart.urdf").write_text('<robot><link name="base"/></robot>')
    yield
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize("project", PROJECTS)
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--gamma 2", "at most 1"),
        ("--learning-rate nan", "finite"),
        ("--num-envs 0", "at least 1"),
        ("--total-timesteps 3", "less than one batch"),
        ("--resume empty", "cannot read settings"),
        ("--config newer.json", "upgrade"),
        ("--config odd.json", "whole number"),
        ("--config toy.json", "belongs to toy"),
        ("--run-dir lfs", "in use"),
        ("--run-dir cart.urdf/run", "cannot make the folder"),
        ("--checkpoint cut.pt", "cut off"),
    ],
)
def test_a_bad_setting(project, line, message, mistake):
    assert message in mistake(command(project, "train"), *line.split())


@pytest.mark.parametrize("project", PROJECTS)
def test_a_bad_checkpoint(project, mistake):
    torch.save({"format": FORMAT, "project": project}, "hollow.pt")
    problems = {
        "missing.pt": "no checkpoint",
        "empty": "no checkpoint",
        "cut.pt": "cut off",
        "weights.pt": "not a tabletop-rl",
        "odd.pt": "not a tabletop-rl",
        "hollow.pt": "not a tabletop-rl",
        "toy.pt": "belongs to toy",
        "newer.pt": "upgrade",
    }
    for name, message in problems.items():
        assert message in mistake(command(project, "evaluate"), "--checkpoint", name)


@pytest.mark.parametrize("project", ["tactile_explorer", "cluttergen"])
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--objects nowhere", "not a folder"),
        ("--objects empty", "holds 0"),
        ("--objects lfs", "git lfs pull"),
        ("--objects broken", "export it again"),
        ("--num-envs 1000000000 --minutes 1", "lower --num-envs"),
    ],
)
def test_bad_objects(project, line, message, mistake):
    assert message in mistake(command(project, "train"), *line.split())


@pytest.mark.parametrize(("project", "limit"), [("tactile_explorer", 100), ("cluttergen", 10_000)])
def test_a_pool_past_the_limit_is_refused_unread(project, limit, mistake, tmp_path):
    for index in range(limit + 1):
        (tmp_path / "empty" / f"{index}.obj").touch()
    assert f" {limit}" in mistake(command(project, "train"), "--objects", "empty")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--robot-urdf cart.urdf", "not an SO-101"),
        ("--robot-urdf nowhere.urdf", "check the path"),
        ("--replay-size 10000000000", "lower --replay-size"),
    ],
)
def test_a_bad_robot_or_replay(line, message, mistake):
    assert message in mistake(command("stack_cube", "train"), *line.split())


@pytest.mark.parametrize("project", ["tactile_explorer", "cluttergen"])
def test_a_million_envs_do_not_fit_in_22_gb(project, mistake, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=22e9))
    assert "lower --num-envs" in mistake(command(project, "train"), "--num-envs", 1_000_000, "--minutes", 1)
