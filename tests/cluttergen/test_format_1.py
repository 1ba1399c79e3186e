"""What format 1 stored still opens, carries on and behaves as it did: a pile policy, and whole folders of scenes."""

import json
import shutil

import mujoco
import pytest
import torch

from benchmarks.scene_check import is_stable
from cluttergen import train
from cluttergen.generation import generate
from cluttergen.generation.job_record import pool_names
from common.errors import UserError
from common.logs.progress_csv import read_rows
from tests.cluttergen.test_scene_folder import contents
from tests.fixtures.make import probe
from tests.test_stored_files import unpack

JOB = {"objects": "pool", "num_objects": 3, "count": 3, "num_workers": 0}
PILE = JOB | {"out": "pile", "arrangement": "pile", "support": "tray.obj", "support_region": "in"}


@pytest.fixture
def folders(tmp_path, monkeypatch):
    unpack(1, "scene_folders", tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def kept_files(folder):
    return {name: content for name, content in contents(folder).items() if name != "job.json"}.items()


def test_a_pile_policy_acts_as_it_did_and_resumes(tmp_path, no_curves):
    unpack(1, "pile_policy", tmp_path)
    run, recorded = tmp_path / "run", torch.load(tmp_path / "probe.pt")
    torch.testing.assert_close(probe("cluttergen", run, recorded["obs"]), recorded["output"], atol=1e-4, rtol=0)
    train.main(["--resume", str(run), "--total-timesteps", "96"])
    assert read_rows(run / "progress.csv")[-1]["global_step"] == 96


def test_a_spread_folder_gains_the_scene_that_it_would_have_then(folders):
    before = kept_files(folders / "spread")
    assert pool_names(folders / "spread") == ["angle", "block", "bowl", "cube"]
    generate(**JOB, out="spread", formats=["mjcf", "usd", "glb"])
    assert kept_files(folders / "spread") > before
    then, now = (
        json.loads((folders / name).read_text()) for name in ("next_spread_scene.json", "spread/scene_000002.json")
    )
    for old, new in zip(then["objects"], now["objects"], strict=True):
        assert (new["source"], new["position"]) == (old["source"], pytest.approx(old["position"], abs=1e-4))


def test_a_pile_folder_keeps_its_collision_shapes(folders):
    before = kept_files(out := folders / "pile")
    for count in (3, 4):
        generate(**PILE | {"count": count}, formats=["mjcf", "glb"])
    assert kept_files(out) > before
    assert len(list(out.glob("*.glb"))) == 4
    assert all(map(is_stable, out.glob("scene_*.json")))
    assert mujoco.MjModel.from_xml_path(str(out / "scene_000003.xml")).nbody == 4


def test_a_folder_that_was_moved_is_mended_and_a_changed_pool_is_refused(folders):
    shutil.copytree("spread", moved := folders / "archive/spread")
    generate(**JOB | {"count": 2}, out=moved)
    assert all(map(is_stable, moved.glob("scene_*.json")))
    block = folders / "pool/block.urdf"
    block.write_text(block.read_text().replace('"0.2"', '"0.3"'))
    with pytest.raises(UserError, match="another pool: block"):
        generate(**JOB, out="spread")


def test_a_folder_whose_record_names_no_object_carries_on(tmp_path):
    unpack(1, "scenes", tmp_path)
    before = kept_files(out := tmp_path / "scenes")
    generate(out=out, num_objects=3, count=2, formats=["mjcf"], num_workers=0)
    assert kept_files(out) > before
    assert (out / "scene_000000.xml").exists()
    assert len(pool_names(out)) == 10
