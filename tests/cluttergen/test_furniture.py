"""Furniture as PartNet-Mobility has it, and a tray, judged on the triangles of the user's file."""

import json

import numpy as np
import pytest
import trimesh
from scipy.spatial import ConvexHull

from benchmarks.scene_check import is_stable
from cluttergen.assets import supports
from cluttergen.assets.sources import solid
from cluttergen.assets.supports import Support, load_supports, make_support
from cluttergen.config import TaskConfig
from common.checkpoint import Checkpoint, load_checkpoint
from common.errors import UserError
from tests.cluttergen.model_files import link, named, robot, write, write_cabinet, write_small_parts, write_tray


@pytest.fixture
def cabinet(tmp_path, monkeypatch):
    monkeypatch.setattr(supports, "_MAX_PIECES", 60)
    return write_cabinet(tmp_path / "dataset/4711")


def is_stable_on_triangles(path, urdf, **changes):
    concave = urdf.with_name("concave.urdf")
    concave.write_text(urdf.read_text().replace("<collision>", '<collision concave="yes">'))
    scene, twin = json.loads(path.read_text()), path.with_name("twin.json")
    scene["support"] |= {"source": str(concave), **changes}
    twin.write_text(json.dumps(scene))
    return is_stable(twin)


def test_an_opened_cabinet_is_filled_and_keeps_its_name_and_texture(cabinet, tmp_path, scenes_of, caplog):
    write_small_parts(tmp_path / "pool")
    out = scenes_of(support=cabinet, support_joints=["hinge=1.571"], num_objects=8, policy="learned", formats=["glb"])
    scene = json.loads((path := out / "scene_000000.json").read_text())
    assert "closed" not in caplog.text
    assert scene["support"]["name"] == "Cabinet_4711"
    assert {round(entry["position"][2], 2) for entry in scene["objects"]} == {0.14, 0.54}
    assert is_stable(path)
    assert is_stable_on_triangles(path, cabinet, scale=0.5, joints={"hinge": 1.57})
    assert not is_stable_on_triangles(path, cabinet, scale=0.49, joints={"hinge": 1.57})
    body = trimesh.load_scene(path.with_suffix(".glb")).geometry["0_Cabinet_4711/0"]
    assert body.bounds[:, 0] == pytest.approx([-0.8, 0.4], abs=0.002)
    assert body.visual.material.baseColorTexture.size == (1, 16)
    assert (out / scene["support"]["source"]).with_name("visual_0.jpg").exists()


def test_a_closed_cabinet_gets_a_notice_that_names_its_joints(cabinet, caplog):
    (support,) = load_supports(TaskConfig(support=cabinet.parent))
    assert [level.height_m for level in support.levels] == pytest.approx([0.141, 0.541], abs=1e-4)
    assert "Cabinet_4711 is closed" in caplog.text
    assert "hinge (0 to 1.57)" in caplog.text


def test_a_checkpoint_keeps_the_regions_beside_an_open_door(cabinet, tmp_path):
    (support,) = load_supports(TaskConfig(support=cabinet, support_joints=["hinge=1.57"]))
    Checkpoint("cluttergen", {}, support.to_state(), {}).save(tmp_path / "saved.pt")
    level = Support.from_state(load_checkpoint(tmp_path / "saved.pt", "cluttergen").policy).levels[0]
    assert level.rectangle == pytest.approx((0.39, 0, 0.19, 0.38), abs=0.03)


@pytest.mark.parametrize(
    ("word", "message"),
    [("hinge", "NAME=VALUE"), ("hinge=nan", "NAME=VALUE"), ("door=1", "among hinge"), ("hinge=90", "from 0 to 1.57")],
)
def test_a_wrong_joint_is_named(cabinet, word, message):
    with pytest.raises(UserError, match=message):
        load_supports(TaskConfig(support=cabinet, support_joints=[word]))


def test_the_shapes_are_few_and_hold_every_triangle():
    top = trimesh.creation.annulus(0.1, 0.4, 0.03, 64).subdivide()
    foot = trimesh.creation.torus(0.3, 0.03, 48, 24).apply_translation((0, 0, -0.4))
    shape = make_support("table", solid([top, foot]), inside=False).shape
    hole = [(0.08 * np.cos(angle), 0.08 * np.sin(angle), 0.014) for angle in range(20)]
    points = np.vstack([top.triangles_center, foot.triangles_center, hole]) - shape.centre_of_mass_m
    planes = [ConvexHull(hull).equations for hull in shape.source_hulls]
    outside_m = np.min([(points @ each[:, :3].T + each[:, 3]).max(1) for each in planes], axis=0)
    assert len(planes) <= 400
    assert outside_m[:-20].max() < 1e-6
    assert outside_m[-20:].min() > 0


def test_twelve_small_parts_go_into_a_shallow_tray(tmp_path, scenes_of):
    write_small_parts(tmp_path / "pool")
    tray = write_tray(tmp_path / "tray.obj")
    out = scenes_of(support=tray, support_region="in", num_objects=12, policy="learned", count=5)
    paths = sorted(out.glob("scene_0*.json"))
    positions = np.array([[entry["position"] for entry in json.loads(path.read_text())["objects"]] for path in paths])
    assert positions.shape == (5, 12, 3)
    assert (np.abs(positions) < (0.12, 0.08, 0.004)).all()
    assert all(map(is_stable, paths))
    # On bare triangles a thin bar tips by a few degrees in about one scene of twelve. Which one depends on the CPU.
    urdf = write(tmp_path, {"tray.urdf": robot(link("tray", named("tray.obj"), 0))}) / "tray.urdf"
    assert sum(is_stable_on_triangles(path, urdf) for path in paths) >= 3
