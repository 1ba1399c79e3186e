import json
import sys
from pathlib import Path

import mujoco
import numpy as np
import pybullet
import pytest
import trimesh

import cluttergen
from benchmarks.scene_check import is_stable
from cluttergen import generate
from cluttergen.arrangements import ARRANGEMENTS
from cluttergen.policy import Policy
from common.checkpoint import Checkpoint
from common.errors import UserError
from common.sim.bullet import Client
from tests.cluttergen.model_files import write_jointed_pool
from tests.cluttergen.test_objects import write_laptop

BASELINE = ["--num-objects", "5"]


def run(out, *flags):
    generate.main([*BASELINE, "--out", str(out), *map(str, flags)])
    return sorted(out.glob("scene_*.json"))


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    return run(tmp_path_factory.mktemp("scenes"), "--count", 10, "--num-workers", 0, "--formats", "glb", "ply", "mjcf")


def test_scenes_are_stable_when_loaded_from_their_files(scenes):
    assert len(scenes) == 10
    assert all(map(is_stable, scenes))
    assert len({path.read_text() for path in scenes}) == 10


def test_the_independent_check_can_fail(scenes):
    scene, spoiled = json.loads(scenes[0].read_text()), scenes[0].with_name("spoiled.json")
    for height_m in (0.008, -0.005):
        first = scene["objects"][0] | {"position": np.add(scene["objects"][0]["position"], (0, 0, height_m)).tolist()}
        spoiled.write_text(json.dumps(scene | {"objects": [first]}))
        assert not is_stable(spoiled)


def test_laptops_lamps_and_staplers_are_stable_with_their_own_files(tmp_path):
    paths = run(tmp_path / "out", "--count", 20, "--objects", write_jointed_pool(tmp_path / "pool"), "--num-workers", 0)
    entries = {entry["name"]: entry for entry in json.loads(paths[0].read_text())["objects"]}
    assert entries["lamp_0"]["joints"] == pytest.approx({"joint_1": -0.6, "joint_2": 0.2 * 0.16, "joint_3": 0})
    assert np.abs(entries["stapler_0"]["quaternion_xyzw"][:2]).max() > 0.02
    assert sum(map(is_stable, paths)) >= 19


def test_scanned_objects_are_stable_with_their_own_meshes(reference_data, tmp_path):
    paths = run(tmp_path, "--count", 4, "--objects", reference_data / "clutter/ycb", "--num-objects", 10)
    assert json.loads(paths[0].read_text())["objects"][0]["source"].endswith("mobility.urdf")
    assert all(map(is_stable, paths))


def test_a_scaled_articulated_object_with_its_mass_off_centre_carries_over(tmp_path):
    write_laptop(tmp_path / "pool")
    (path,) = run(tmp_path / "out", "--count", 1, "--objects", tmp_path / "pool", "--num-objects", 2)
    assert is_stable(path)
    client = Client(pybullet)
    assert [client.getJointState(body, 0)[0] for body in cluttergen.load_scene(path, client.id).objects] == [1.2, 1.2]
    (tmp_path / "pool").rename(tmp_path / "moved")
    with pytest.raises(UserError, match="missing"):
        cluttergen.load_scene(path, client.id)


def test_a_urdf_that_pybullet_refuses_gets_a_stand_in(tmp_path):
    urdf = write_laptop(tmp_path / "pool") / "mobility.urdf"
    urdf.write_text(urdf.read_text().replace("<limit", "<no_limit"))
    (path,) = run(tmp_path / "out", "--count", 1, "--objects", tmp_path / "pool", "--num-objects", 2)
    assert json.loads(path.read_text())["objects"][0]["source"] == "objects/0_laptop_7/model.urdf"
    assert is_stable(path)


def test_workers_and_a_stop_change_no_scene(scenes, tmp_path):
    first = run(tmp_path, "--count", 1)[0]
    written = first.stat().st_mtime_ns
    texts = [path.read_text() for path in run(tmp_path, "--count", 40, "--num-workers", 2)]
    assert texts[:10] == [path.read_text() for path in scenes]
    (tmp_path / "scene_000020.json").unlink()
    (tmp_path / "scene_000035.json").write_bytes(b"")
    assert [path.read_text() for path in run(tmp_path, "--count", 40, "--num-workers", 0)] == texts
    assert first.stat().st_mtime_ns == written


def test_mujoco_loads_the_scene_and_it_stays_put(scenes):
    for path in scenes[:3]:
        model = mujoco.MjModel.from_xml_path(str(path.with_suffix(".xml")))
        data = mujoco.MjData(model)
        mujoco.mj_step(model, data, round(2 / model.opt.timestep))
        moved = (data.qpos - model.qpos0).reshape(5, 7)[:, :3]
        assert np.linalg.norm(moved, axis=1).max() < 0.01


def test_odd_names_stay_text_and_odd_paths_work(tmp_path):
    pool, name = tmp_path / "meine Würfel", '<a b="c">&Größe'
    pool.mkdir()
    (pool / ".DS_Store").write_bytes(b"\0")
    (pool / f"{name}.STL").write_bytes(trimesh.creation.box((0.04, 0.05, 0.06)).export(file_type="stl"))
    (scene,) = run(tmp_path / "out put", "--objects", pool, "--count", 1, "--num-workers", 0, "--formats", "mjcf")
    assert mujoco.MjModel.from_xml_path(str(scene.with_suffix(".xml"))).body(1).name == f"0_{name}"
    assert is_stable(scene)


def test_the_meshes_stand_on_the_table_in_their_formats_axes(scenes):
    ply, glb = trimesh.load_mesh(scenes[0].with_suffix(".ply")), trimesh.load_scene(scenes[0].with_suffix(".glb"))
    assert len(glb.geometry) == 6
    assert sorted(mesh.bounds[0, 1] for mesh in glb.dump()) == pytest.approx([0] + [0.701] * 5, abs=0.002)
    assert ply.bounds[1, 2] == pytest.approx(glb.bounds[1, 1], abs=1e-5)


def test_mistakes(scenes, tmp_path, mistake):
    assert "another --out" in mistake(generate.main, *BASELINE, "--out", scenes[0].parent, "--seed", 5)
    tiny_table = ["--table-half-extents", 0.03, 0.03, 0.3]
    assert "found no place to rest" in mistake(generate.main, *BASELINE, "--out", tmp_path, "--count", 1, *tiny_table)


def test_an_arrangement_from_the_users_module_serves_but_no_checkpoint_imports_it(tmp_path, monkeypatch):
    monkeypatch.setattr(ARRANGEMENTS, "_variants", {name: ARRANGEMENTS[name] for name in ("spread", "tight", "pile")})
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    paths = run(tmp_path, "--arrangement", "clutter_in_rows:rows", "--count", 2, "--num-workers", 0)
    for entry in (entry for path in paths for entry in json.loads(path.read_text())["objects"]):
        assert min(abs(entry["position"][1] - row_m) for row_m in (-0.7 / 3, 0, 0.7 / 3)) < 0.003
    foreign = Checkpoint("cluttergen", {"arrangement": "this:zen"}, {}, {})
    with pytest.raises(UserError, match="no arrangement called 'zen'"):
        Policy(foreign)
    assert "this" not in sys.modules
