"""`generate` into a used folder loses nothing and mixes no jobs, and `load_scene` names what is wrong with a file."""

import json

import mujoco
import pybullet
import pytest
import trimesh
from PIL import Image

import cluttergen
from cluttergen.config import JobConfig
from cluttergen.formats.scene_files import read_scene
from cluttergen.generation.job_record import pool_names
from cluttergen.generation.scene_folder import Inventory, locked, numbered_scenes
from common.errors import UserError
from common.sim.bullet import Client
from tests.cluttergen.model_files import BLOCK, joint, link, robot, write

SLIDE = robot(link("body", BLOCK, 0.2), link("lid", BLOCK, 0.1), joint("body", "lid", 0.02, (0.01, 0.02)))
CUBE = trimesh.creation.box([0.03] * 3)


@pytest.fixture(autouse=True)
def pool(tmp_path):
    return write(tmp_path / "pool", {"block.urdf": robot(link("body", BLOCK, 0.2)), "cube.stl": CUBE})


def contents(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("[!.]*.*") if path.is_file()
    }


def edit(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content, indent=2))


def test_a_new_format_is_made_from_the_edited_scene_and_every_edit_stays(scenes_of, caplog):
    out = scenes_of(count=3, formats=["glb"])
    edit(out / "scene_000000.json", lambda scene: scene["objects"][0].update(position=[0.1, 0.2, 0.9]))
    edit(out / "scene_000001.json", lambda scene: scene["objects"][0].update(scale=2))
    write(out, {"scene_000002.glb": "mine", "objects/1_cube/model.urdf": "mine", "objects/notes.txt": "mine"})
    before = contents(out)
    assert contents(scenes_of(count=3, formats=["glb", "mjcf"])).items() > before.items()
    assert mujoco.MjModel.from_xml_path(str(out / "scene_000000.xml")).body(1).pos == pytest.approx([0.1, 0.2, 0.9])
    assert "Not exporting scene_000001" in caplog.text
    assert not (out / "scene_000001.xml").exists()


def test_a_job_that_is_mended_and_extended_equals_one_made_at_once(scenes_of, tmp_path):
    out = scenes_of(count=2)
    write(out, {"objects/1_cube/visual.obj": (out / "objects/1_cube/visual.obj").read_bytes()[:40]})
    settings = {"count": 3, "formats": ["glb", "ply", "mjcf"]}
    assert contents(scenes_of(strict=True, **settings)) == contents(scenes_of(out=tmp_path / "new", **settings))


@pytest.mark.parametrize("text", ['{"queue": "gpu"}', "[1]", "not JSON"])
def test_a_job_json_that_is_not_ours_stays(scenes_of, tmp_path, text):
    out = write(tmp_path / "out", {"job.json": text})
    scenes_of()
    assert (scenes_of(count=2) / "scene_000001.json").exists()
    with pytest.raises(UserError, match="another seed"):
        scenes_of(seed=1)
    assert (out / "job.json").read_text() == text


def test_a_second_job_at_once_is_refused(scenes_of, tmp_path):
    with locked(tmp_path / "out"), pytest.raises(UserError, match="another process"):
        scenes_of()
    assert not contents(tmp_path / "out")


@pytest.mark.parametrize(
    "change", [{"kg": 0.3}, {"visual": '<sphere radius="0.01"/>'}, {"rgb": "1 0 0"}, {"friction": 1}]
)
def test_a_changed_object_is_another_pool(scenes_of, pool, change):
    before = contents(out := scenes_of())
    write(pool, {"block.urdf": robot(link("body", BLOCK, **{"kg": 0.2} | change))})
    with pytest.raises(UserError, match="another pool: block"):
        scenes_of(count=2)
    assert contents(out) == before


def test_a_folder_whose_scenes_are_gone_takes_another_pool(scenes_of, pool):
    before = contents(out := scenes_of())
    (out / "scene_000000.json").unlink()
    write(pool, {"cube.stl": CUBE.copy().apply_scale(2)})
    after = contents(scenes_of())
    assert after["objects/1_cube.old/visual.obj"] == before["objects/1_cube/visual.obj"]
    assert trimesh.load_mesh(out / "objects/1_cube/visual.obj").extents == pytest.approx([0.06] * 3)


def test_scenes_inside_the_pools_folder_are_not_taken_for_objects(scenes_of, pool):
    scenes_of(out=pool / "scenes", formats=["glb"])
    assert (scenes_of(out=pool / "scenes", count=2) / "scene_000001.json").exists()


def test_the_record_lists_the_whole_pool_and_no_distractor(scenes_of, pool):
    out = scenes_of(require=["cube"], distractors=2, distractor_objects=pool, formats=["mjcf"])
    entries = read_scene(out / "scene_000000.json").objects
    assert [entry.distractor for entry in entries] == [False, True, True]
    assert entries[0].name == "cube"
    assert pool_names(out) == ["block", "cube"]
    with pytest.raises(UserError, match="another task"):
        scenes_of(require=["cube"], num_objects=3)


def test_a_repainted_texture_is_another_pool(scenes_of, pool):
    painted = robot(link("body", BLOCK, 0.2, rgb="1 1 1")).replace(
        "</material>", '<texture filename="a.png"/></material>'
    )
    write(pool, {"block.urdf": painted})
    Image.new("RGB", (2, 2), "red").save(pool / "a.png")
    scenes_of()
    Image.new("RGB", (2, 2), "blue").save(pool / "a.png")
    with pytest.raises(UserError, match="another pool: block"):
        scenes_of(count=2)


def test_a_moved_folder_gets_its_sources_back(scenes_of, tmp_path):
    (tmp_path / "archive").mkdir()
    out = scenes_of(num_objects=2).rename(tmp_path / "archive/scenes")
    with pytest.raises(UserError, match="run generate again"):
        read_scene(out / "scene_000000.json")
    scenes_of(num_objects=2, count=2, out=out)
    assert contents(out) == contents(scenes_of(num_objects=2, count=2, out=tmp_path / "archive/new"))


def test_a_rerun_removes_what_a_killed_job_left(scenes_of):
    names = [".job.json", ".scene_000001.glb", "objects/1_cube/.visual.obj"]
    out = write(scenes_of(), {f"{name}.99999999.partial": "half" for name in names})
    assert not list(scenes_of().rglob("*.partial"))
    assert (out / "scene_000000.json").exists()


def test_no_hand_named_scene_is_passed_over(tmp_path):
    scene = '{"support": {}, "objects": []}'
    write(tmp_path, {"scene_000002.json": scene, "scene_1.json": scene, "notes.json": "{}"})
    assert list(numbered_scenes(tmp_path)) == [1, 2]
    for name, message in (("scene_2.json", "the same number"), ("kitchen.json", "no number")):
        with pytest.raises(UserError, match=message):
            numbered_scenes(write(tmp_path, {name: scene}))
        (tmp_path / name).unlink()


def test_a_huge_count_is_never_listed(tmp_path):
    write(tmp_path, {"scene_000001.json": "{}"})
    inventory = Inventory(JobConfig(count=10**15, out=tmp_path))
    assert inventory.missing_count == 10**15 - 1
    assert next(inventory.missing_batches(16)) == [0, *range(2, 16)]


@pytest.mark.parametrize(
    ("change", "urdf", "message"),
    [
        ({"scale": None}, None, r"objects\.0\.scale is missing"),
        ({"scale": "big"}, None, r"objects\.0\.scale is wrong"),
        ({"position": [0, 0]}, None, "position is wrong"),
        ({"position": [0, 0, float("nan")]}, None, "position.2 is wrong"),
        ({"quaternion_xyzw": [0, 0, 0, 0]}, None, "all zeros"),
        ({"joints": []}, None, "joints is wrong"),
        ({"Name": "a"}, None, "write 'name'"),
        ({"quat": [0, 0, 0, 1]}, None, "write 'quaternion_xyzw'"),
        ({"mass": 2}, None, "'mass' is none of its keys"),
        ({"joints": {"To_lid": 0.015}}, SLIDE, "joint 'To_lid'.*choose among to_lid"),
        ({"joints": {"to_lid": 0.5}}, SLIDE, "from 0.01 to 0.02"),
        ({"source": 3}, None, "source is wrong"),
        ({}, "<robot><link", "block.urdf is not a valid URDF"),
        ({}, robot(link("body", '<mesh filename="gone.obj"/>', 1)), "gone.obj"),
        ({}, robot(link("body", '<cone radius="1"/>', 1)), "PyBullet cannot load"),
    ],
)
def test_load_scene_names_the_fault_and_adds_nothing(pool, change, urdf, message):
    entry = {"source": "block.urdf", "scale": 1, "position": [0, 0, 1], "quaternion_xyzw": [0, 0, 0, 1], "joints": {}}
    entry = {key: value for key, value in (entry | change).items() if value is not None}
    scene = {"format": 1.0, "support": {"half_extents": [1, 1, 1], "position": [0, 0, 0]}, "objects": [entry]}
    write(pool, {"scene.json": json.dumps(scene)} | ({"block.urdf": urdf} if urdf else {}))
    client = Client(pybullet)
    with pytest.raises(UserError, match=message):
        cluttergen.load_scene(pool / "scene.json", client.id)
    assert client.getNumBodies() == 0


def test_a_hand_written_scene_can_have_notes_a_turned_box_and_a_joint_left_out(pool):
    box = {"half_extents": [1, 2, 3], "position": [0, 0, 0], "quaternion_xyzw": [0, 0, 3, 4], "note": "a", "_id": 3}
    case = {"source": "block.urdf", "scale": 1, "position": [0, 0, 9], "quaternion_xyzw": [0, 0, 0, 1], "joints": {}}
    write(pool, {"scene.json": json.dumps({"support": box, "objects": [case]}), "block.urdf": SLIDE})
    client = Client(pybullet)
    support, (body,) = cluttergen.load_scene(pool / "scene.json", client.id)
    assert client.getBasePositionAndOrientation(support)[1] == pytest.approx((0, 0, 0.6, 0.8))
    assert client.getJointState(body, 0)[0] == 0.01
