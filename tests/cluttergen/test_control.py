"""`--require`, a range for `--num-objects`, `--keep-inside`, and many objects."""

import json
from collections import Counter

import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

from benchmarks.scene_check import is_stable
from cluttergen import generate
from cluttergen.assets.poses import Pose
from cluttergen.assets.shapes import box
from cluttergen.assets.sources import solid
from cluttergen.assets.supports import make_support
from cluttergen.generation import distractors
from cluttergen.task.overhang import Outline
from common.errors import UserError
from tests.cluttergen.model_files import BLOCK, link, robot, write

NAMES = ["mug/0", "mug/1", "mug_rack/0", "banana/0", "a:b/0", *(f"other/{index}" for index in range(5))]


@pytest.fixture(autouse=True)
def pool(tmp_path):
    return write(tmp_path / "pool", {f"{name}/mobility.urdf": robot(link("body", BLOCK, 0.2)) for name in NAMES})


def objects(out):
    return [json.loads(path.read_text())["objects"] for path in sorted(out.glob("scene_*.json"))]


def corners(entry):
    block = trimesh.creation.box((0.06, 0.04, 0.02))
    return Rotation.from_quat(entry["quaternion_xyzw"]).apply(np.array(block.vertices)) + entry["position"]


def test_every_scene_has_what_is_required_and_a_number_in_the_range(scenes_of):
    settings = {"require": ["mug:2", "a:b_0"], "num_objects": (2, 5), "count": 16}
    scenes = [Counter(entry["name"] for entry in scene) for scene in objects(scenes_of(**settings))]
    assert {scene.total() for scene in scenes} == {3, 4, 5}
    assert all(scene["mug_0"] + scene["mug_1"] >= 2 and scene["a:b_0"] == 1 for scene in scenes)
    assert all(any(scene[name] for scene in scenes) for name in ("mug_0", "mug_1"))
    for change in ({"require": ["mug"]}, {"num_objects": (4, 5)}):
        with pytest.raises(UserError, match="another task"):
            scenes_of(**settings | change)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--require banan", "did you mean banana_0"),
        ("--require pool", "no object or folder"),
        ("--require mug:0", "count of 1 or more"),
        ("--require mug:3 banana --num-objects 2 3", "more than the 3 objects"),
        ("--num-objects 5 3", "from 5 to 3"),
        ("--num-objects 0 3", "at least 1"),
    ],
)
def test_mistakes(pool, tmp_path, mistake, flags, message):
    assert message in mistake(generate.main, "--objects", pool, "--out", tmp_path / "out", *flags.split())
    assert not (tmp_path / "out").exists()


def test_nothing_overhangs_a_round_table(scenes_of, tmp_path):
    trimesh.creation.cylinder(0.13, 0.04).export(tmp_path / "top.stl")
    reach_m = {}
    for keep in (False, True):
        out = scenes_of(
            support=tmp_path / "top.stl", keep_inside=keep, num_objects=5, count=4, out=tmp_path / f"{keep}"
        )
        reach_m[keep] = max(np.hypot(*corners(entry)[:, :2].T).max() for scene in objects(out) for entry in scene)
    assert reach_m[True] < 0.133 < 0.14 < reach_m[False]


def test_an_outline_has_its_corners_but_not_its_slots(household):
    boards = [box(0.6, 0.1, 0.02, (0, y, 0)) for y in (-0.25, -0.14)] + [box(0.2, 0.38, 0.02, (0.2, 0.11, 0))]
    outline, lying = Outline(make_support("desk", solid(boards), inside=False)), (0.5**0.5, 0, 0, 0.5**0.5)
    spots = {(-0.1, -0.195): True, (-0.1, -0.12): False, (0.2, 0.2): True, (0, 0): False}
    assert {spot: outline.holds(household["soup_can"], Pose((*spot, 0.05), lying)) for spot in spots} == spots


def test_forty_objects_fit_on_a_small_table(scenes_of):
    out = scenes_of(policy="learned", num_objects=40, keep_inside=True, table_half_extents=(0.25, 0.3, 0.3))
    (scene,) = objects(out)
    assert len(scene) == 40
    assert (np.abs(np.vstack(list(map(corners, scene)))[:, :2]) < (0.253, 0.303)).all()
    assert is_stable(out / "scene_000000.json")


def test_built_in_distractors_are_extra_and_of_the_pools_size(scenes_of, monkeypatch):
    monkeypatch.setattr(distractors, "_KINDS", ("box", "can"))
    out = scenes_of(num_objects=(1, 2), distractors=2, count=8)
    flags = {tuple(entry.get("distractor", False) for entry in scene) for scene in objects(out)}
    assert flags == {(False, True, True), (False, False, True, True)}
    sizes_m = [np.linalg.norm(trimesh.load_mesh(path).extents) for path in out.glob("objects/*distractor*/visual.obj")]
    assert sizes_m == pytest.approx([0.08, 0.08], abs=0.04)
