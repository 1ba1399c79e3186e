"""A user's own `common` in the working folder."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent

# An editable install's finder comes after the one that searches the working folder.
EDITABLE = f"""
import importlib.machinery, sys

class Finder:
    def find_spec(name, path=None, target=None):
        return None if path else importlib.machinery.PathFinder.find_spec(name, [{str(ROOT)!r}])

sys.meta_path.insert(sys.meta_path.index(importlib.machinery.PathFinder) + 1, Finder)
import cluttergen, common.config, common.logs
print(common.config.__file__, common.logs.__file__)
"""


def python(folder, *argv, path=ROOT):
    environment = os.environ | {"PYTHONPATH": str(path)}
    return subprocess.run([sys.executable, *argv], cwd=folder, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("command", "file"),
    [
        ("stack_cube.train", "common.py"),
        ("tactile_explorer", "common/__init__.py"),
        ("cluttergen.generate", "common.py"),
    ],
)
def test_a_command_names_it_and_does_not_run_it(tmp_path, command, file):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text("1 / 0")
    finished = python(tmp_path, "-m", command)
    (line,) = finished.stderr.splitlines()
    assert finished.returncode == 2
    assert line.startswith(f"error: {tmp_path / file.split('/')[0]} hides") and "rename it" in line


def test_an_import_raises_even_if_theirs_is_loaded(tmp_path):
    (tmp_path / "common.py").touch()
    last_line = python(tmp_path, "-c", "import common, tactile_explorer").stderr.splitlines()[-1]
    assert last_line.startswith(f"ImportError: {tmp_path / 'common.py'} hides")


def test_a_data_folder_of_that_name_breaks_nothing(tmp_path):
    (tmp_path / "common/logs").mkdir(parents=True)
    (tmp_path / "common/config.py").write_text("1 / 0")
    files = python(tmp_path, "-c", EDITABLE, path="").stdout.split()
    assert files == [str(ROOT / "common/config.py"), str(ROOT / "common/logs/__init__.py")]
