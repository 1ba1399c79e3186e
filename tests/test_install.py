"""The package works outside the checkout, installed from a wheel or from a git URL."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.fixtures.make import RUNS, TINY

ROOT = Path(__file__).parent.parent
OFFLINE = ("--quiet", "--no-deps", "--no-index", "--no-build-isolation")

SMOKE = """
import importlib, json, sys
site, runs = sys.argv[1], json.loads(sys.argv[2])
for project, flags in runs.items():
    for name in (project, "common"):
        assert importlib.import_module(name).__file__.startswith(site)
    importlib.import_module(f"{project}.train").main([*flags.split(), "--run-dir", f"runs/{project}"])
    workers = [] if project == "tactile_explorer" else ["--num-workers", "0"]
    importlib.import_module(f"{project}.evaluate").main(["--episodes", "3", "--json", *workers])
"""


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", *arguments, *OFFLINE], check=True)


def files(site):
    packages = [path for name in ("common", *RUNS) for path in (site / name).rglob("*")]
    return {p.relative_to(site): p.read_bytes() for p in packages if p.is_file() and "__pycache__" not in p.parts}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy, since building leaves files behind."""
    folder = tmp_path_factory.mktemp("source")
    for name in ("common", *RUNS):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    return folder


@pytest.fixture(scope="module")
def site(source, tmp_path_factory):
    wheels, site = tmp_path_factory.mktemp("wheels"), tmp_path_factory.mktemp("site")
    pip("wheel", source, "--wheel-dir", wheels)
    pip("install", *wheels.glob("*.whl"), "--no-compile", "--target", site)
    return site


def test_the_wheel_and_a_git_url_both_give_every_file(source, site, tmp_path):
    for command in ("init", "add .", "-c user.name=test -c user.email=test@example.org commit -m all"):
        subprocess.run(["git", *command.split()], cwd=source, check=True, capture_output=True)
    pip("install", f"git+{source.as_uri()}", "--no-compile", "--target", tmp_path)
    assert files(tmp_path) == files(site) == files(ROOT)


def test_the_wheel_trains_and_evaluates_the_shipped_policies(site, tmp_path, vulkan):
    # Numba would compile for half a minute. It checks a cached kernel against its source, so the checkout's will do.
    for kernel in (path for project in RUNS for path in (ROOT / project).rglob("*.nb[ic]")):
        copy = site / kernel.relative_to(ROOT)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(kernel, copy)
    runs = json.dumps({project: f"{TINY} {flags}" for project, flags in RUNS.items()})
    environment = os.environ | {"PYTHONPATH": str(site), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-c", SMOKE, site, runs]
    output = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
    summaries = [json.loads(line) for line in output.splitlines() if line.startswith('{"episodes"')]
    assert [summary["success_rate"] > 0.5 for summary in summaries] == [True] * len(RUNS)
    assert all((tmp_path / f"runs/{project}/checkpoints/best.pt").is_file() for project in RUNS)
