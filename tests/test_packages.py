"""What holds for all three projects."""

import dataclasses
import importlib
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

PROJECTS = ["stack_cube", "tactile_explorer", "cluttergen"]


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout


def test_imports_register_the_envs_and_help_loads_nothing_heavy():
    output = python(f"""
import contextlib, gymnasium, importlib, sys
for project in {[*PROJECTS, "common"]}:
    for command in ("train", "evaluate"):
        with contextlib.suppress(SystemExit):
            importlib.import_module(f"{{project}}.{{command}}").main(["--help"])
assert {{"StackCubeSO101-v0", "TactileExplorer-v0", "ClutterGen-v0"}} <= gymnasium.registry.keys()
assert not {{"torch", "sapien", "mani_skill", "pybullet", "numba", "open3d"}} & sys.modules.keys()
""")
    assert output.count("usage:") == 8


@pytest.mark.parametrize("project", PROJECTS)
def test_no_two_groups_share_a_flag(project):
    config = importlib.import_module(f"{project}.config")
    for settings in (config.Config(), config.EvaluateConfig()):
        groups = [getattr(settings, field.name) for field in dataclasses.fields(settings)]
        assert sum(len(group.flat()) for group in groups) == len(settings.flat())


def test_no_folder_of_source_has_more_than_16_modules():
    root = Path(__file__).parent.parent
    modules = [path for package in (*PROJECTS, "common", "benchmarks") for path in (root / package).rglob("*.py")]
    assert [folder for folder, count in Counter(path.parent for path in modules).items() if count > 16] == []
