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
from common.checkpoint import FORMAT
from common.logs.progress_csv import read_rows
from common.sim.bullet import Client
from tests.fixtures.make import FOLDER, RUNS, probe

FORMATS = range(1, FORMAT + 1)


def unpack(version, name, folder):
    with tarfile.open(FOLDER / f"format_{version}_{name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")


@pytest.mark.parametrize("version", FORMATS)
@pytest.mark.parametrize("project", RUNS)
def test_a_stored_run_acts_as_it_did_and_resumes(project, version, tmp_path, request):
    unpack(version, project, tmp_path)
    run, recorded = tmp_path / "run", torch.load(tmp_path / "probe.pt")
    torch.testing.assert_close(probe(project, run, recorded["obs"]), recorded["output"], atol=1e-4, rtol=0)
    if project == "stack_cube":
        request.getfixturevalue("vulkan")
    rows = read_rows(run / "progress.csv")
    more = rows[-1]["global_step"] + 1
    importlib.import_module(f"{project}.train").main(["--resume", str(run), "--total-timesteps", str(more)])
    assert read_rows(run / "progress.csv")[:-1] == rows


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
