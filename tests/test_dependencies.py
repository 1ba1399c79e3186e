"""What pyproject.toml declares, against what the code imports."""

import ast
import importlib.metadata
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
EXTRAS = PROJECT["optional-dependencies"]
PACKAGES = ["common", "stack_cube", "tactile_explorer", "cluttergen"]
TOOLS = ["benchmarks", "examples", "tests"]


def names(requirements, **machine):
    needed = [one for one in map(Requirement, requirements) if one.marker is None or one.marker.evaluate(machine)]
    return {canonicalize_name(one.name) for one in needed}


def imports(folders):
    """The top-level modules that files under `folders` import, inside functions too, each with one such file."""
    found = {}
    for path in (path for folder in folders for path in (ROOT / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                found |= {alias.name.split(".")[0]: path for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                found[node.module.split(".")[0]] = path
    return found


@pytest.mark.parametrize(
    ("folders", "extras"), [(PACKAGES, EXTRAS.keys() - {"dev"}), (TOOLS, {"dev", "lerobot"})], ids=["packages", "tools"]
)
def test_what_is_imported_is_declared(folders, extras):
    lines = PROJECT["dependencies"] + [line for extra in extras for line in EXTRAS[extra]]
    declared = {canonicalize_name(Requirement(line).name) for line in lines}
    providers, found = importlib.metadata.packages_distributions(), imports(folders)
    assert "torch" in found
    undeclared = {
        module: path
        for module, path in found.items()
        if module not in {*sys.stdlib_module_names, *PACKAGES, *folders}
        and declared.isdisjoint(map(canonicalize_name, providers.get(module, [module])))
    }
    assert undeclared == {}


@pytest.mark.parametrize(
    ("python", "machine", "has_maniskill"),
    [("3.11", "x86_64", True), ("3.12", "x86_64", True), ("3.13", "x86_64", False), ("3.11", "aarch64", False)],
)
def test_maniskill_is_required_only_where_it_installs(python, machine, has_maniskill):
    needed = names(PROJECT["dependencies"], sys_platform="linux", python_version=python, platform_machine=machine)
    assert ("mani-skill" in needed, "sapien" in needed) == (has_maniskill, has_maniskill)
    assert len(needed & {"open3d", "open3d-cpu"}) == 1
