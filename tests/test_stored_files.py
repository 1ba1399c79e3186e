"""What every released format stored still opens: checkpoints, run folders and scenes."""

import importlib
import json
import tarfile

import numpy as np
import pybullet
import pytest
import torch

import cluttergen
from benchmarks.scene_check import is_stable
from cluttergen import train
from cluttergen.formats import scene_files
from cluttergen.generation import generate
from common import checkpoint
from common.cli import commands
from common.cli.settings import flatten
from common.logs.progress_csv import read_rows
from common.sim.bullet import Client
from tests.fixtures.make import FOLDER, RUNS, probe

FORMATS = [int(path.name.split("_")[1]) for path in sorted(FOLDER.glob("format_*_scenes.tar.xz"))]


def unpack(version, name, folder):
    with tarfile.open(FOLDER / f"format_{version}_{name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")


def key_paths(value, path=""):
    if isinstance(value, list):
        return {key for item in value for key in key_paths(item, path)}
    items = [(key, item) for key, item in value.items() if item is not None] if isinstance(value, dict) else []
    return {path} | {key for name, item in items for key in key_paths(item, f"{path}/{name}")}


def migrated_keys(project, run, first_row=0):
    """The names in a run's last checkpoint, settings and log rows, as this version reads them."""
    last = checkpoint.load_checkpoint(run / "checkpoints/last.pt", project)
    settings = importlib.import_module(f"{project}.train").parse(["--resume", str(run)])[0].flat()
    rows = read_rows(run / "progress.csv")[first_row:]
    return key_paths({"checkpoint": vars(last) | {"config": flatten(last.config)}, "settings": settings, "rows": rows})


@pytest.mark.parametrize("version", FORMATS)
@pytest.mark.parametrize("project", RUNS)
def test_a_stored_run_acts_as_it_did_and_resumes(project, version, tmp_path, request):
    unpack(version, project, tmp_path)
    run, recorded = tmp_path / "run", torch.load(tmp_path / "probe.pt")
    torch.testing.assert_close(probe(project, run, recorded["obs"]), recorded["output"], atol=1e-4, rtol=0)
    if project == "stack_cube":
        request.getfixturevalue("vulkan")
    rows = read_rows(run / "progress.csv")
    before = migrated_keys(project, run, -1)
    more = rows[-1]["global_step"] * 3 // 2
    importlib.import_module(f"{project}.train").main(["--resume", str(run), "--total-timesteps", str(more)])
    assert read_rows(run / "progress.csv")[: len(rows)] == rows
    # A key that the resumed run no longer writes was renamed or dropped with no migration.
    assert before - migrated_keys(project, run, len(rows)) == set()


@pytest.mark.parametrize("version", FORMATS)
def test_a_stored_scene_loads_where_it_says_and_stays_put(version, tmp_path):
    unpack(version, "scenes", tmp_path)
    path, client = tmp_path / "scenes/scene_000000.json", Client(pybullet)
    bodies, entries = cluttergen.load_scene(path, client.id).objects, json.loads(path.read_text())["objects"]
    assert len(bodies) == 3
    for body, entry in zip(bodies, entries, strict=True):
        from_centre_of_mass = pybullet.invertTransform(*client.getDynamicsInfo(body, -1)[3:5])
        origin = pybullet.multiplyTransforms(*client.getBasePositionAndOrientation(body), *from_centre_of_mass)[0]
        np.testing.assert_allclose(origin, entry["position"], atol=1e-5)
    assert is_stable(path)


def test_a_new_scene_has_the_keys_of_the_first_format(tmp_path):
    unpack(1, "scenes", tmp_path)
    new = generate(count=1, num_objects=3, num_workers=0, out=tmp_path / "new")
    then, now = (json.loads((folder / "scene_000000.json").read_text()) for folder in (tmp_path / "scenes", new))
    assert key_paths(then) <= key_paths(now)


def test_each_kind_of_file_goes_through_its_migrations(tmp_path, monkeypatch):
    unpack(1, "cluttergen", tmp_path)
    unpack(1, "scenes", tmp_path)
    monkeypatch.setattr(
        checkpoint,
        "MIGRATIONS",
        [lambda old: old | {"run": {"n": 1}}, lambda old: old | {"run": {"n": old["run"]["n"] + 1}}],
    )
    monkeypatch.setattr(commands, "RUN_MIGRATIONS", [lambda old: old | {"settings": {"gamma": 0.25}}])
    monkeypatch.setattr(scene_files, "MIGRATIONS", [lambda old: old | {"objects": old["objects"][:1]}])
    assert checkpoint.load_checkpoint(tmp_path / "run", "cluttergen").run == {"n": 2}
    assert train.parse(["--resume", str(tmp_path / "run")])[0].ppo.gamma == 0.25
    client = Client(pybullet)
    assert len(cluttergen.load_scene(tmp_path / "scenes/scene_000000.json", client.id).objects) == 1
