import numpy as np
import pybullet
import pytest
import trimesh

from cluttergen.assets import preparation
from cluttergen.assets.poses import Pose
from cluttergen.assets.preparation import load_pool
from cluttergen.assets.shapes import box
from cluttergen.assets.simplification import simplified_hull
from cluttergen.assets.supports import Support
from cluttergen.config import TaskConfig
from cluttergen.sim.world import World
from cluttergen.task.region import Scene
from common.errors import UserError
from common.geometry.meshes import join
from common.sim.bullet import Client
from tests.cluttergen.model_files import BLOCK, link, robot, write

TABLE = Scene(Support.box((0.3, 0.35, 0.35)), [])
LAPTOP = """<robot name="laptop">
<link name="base">
  <inertial><origin xyz="0.3 0.1 0"/><mass value="3"/>
    <inertia ixx="1" iyy="1" izz="1" ixy="0" ixz="0" iyz="0"/></inertial>
  <collision><origin xyz="0.2 0 0"/><geometry><box size="0.4 0.6 0.04"/></geometry></collision>
</link>
<link name="lid">
  <collision><origin xyz="0.2 0 0" rpy="0 0 1.5707963"/>
    <geometry><mesh filename="Cube.obj" scale="0.6 0.4 0.02"/></geometry></collision>
</link>
<joint name="hinge" type="revolute">
  <parent link="base"/><child link="lid"/><origin xyz="0 0 0.03"/><axis xyz="0 -1 0"/>
  <limit lower="1.2" upper="2" effort="1" velocity="1"/>
</joint></robot>"""


def write_laptop(pool):
    folder = pool / "laptop" / "7"
    folder.mkdir(parents=True)
    trimesh.creation.box().export(folder / "Cube.obj")
    (folder / "mobility.urdf").write_text(LAPTOP)
    (folder / "label.json").write_text('{"globalScaling": 0.5, "queried_region": "None"}', encoding="utf-8-sig")
    return folder


def pool_in(folder, **settings):
    return load_pool(TaskConfig(objects=str(folder), **settings))


def test_an_articulated_urdf_has_the_shape_and_mass_that_pybullet_reads(tmp_path):
    folder = write_laptop(tmp_path)
    (item,) = pool_in(tmp_path)
    item = item.for_physics("source")
    assert item.name == "laptop_7"

    client = Client(pybullet)
    body = client.loadURDF(str(folder / "mobility.urdf"), globalScaling=0.5)
    client.resetJointState(body, 0, 1.2)
    masses = [client.getDynamicsInfo(body, link)[0] for link in (-1, 0)]
    centres = [client.getBasePositionAndOrientation(body)[0], client.getLinkState(body, 0)[0]]
    assert item.mass_kg == pytest.approx(sum(masses))
    assert item.centre_of_mass_m == pytest.approx(np.average(centres, axis=0, weights=masses), abs=1e-6)
    # Our one rigid body, with its frame at the centre of mass, feels the same to a probe from every side.
    ours, probe = (
        client.loadURDF(str(item.urdf("source")), item.centre_of_mass_m),
        client.createMultiBody(1, client.createCollisionShape(pybullet.GEOM_SPHERE, radius=0.01)),
    )
    for place in np.random.default_rng(0).uniform(-0.4, 0.4, (30, 3)):
        client.resetBasePositionAndOrientation(probe, place, (0, 0, 0, 1))
        distances = [min(point[8] for point in client.getClosestPoints(probe, other, 2)) for other in (body, ours)]
        assert distances[0] == pytest.approx(distances[1], abs=0.003)


def test_a_urdf_that_only_simulators_would_parse_is_read(tmp_path):
    folder = write_laptop(tmp_path)
    (clean,) = pool_in(tmp_path)
    untidy = '\r\n<?xml version="0.0" ?><!-- a -- b -->' + LAPTOP.replace("</robot>", "<xacro:if/></robot>")
    (folder / "mobility.urdf").write_text(untidy)
    np.testing.assert_array_equal(pool_in(tmp_path)[0].prepared_hull, clean.prepared_hull)


def test_plain_meshes_take_their_units_and_up_axis_and_are_cached(tmp_path, monkeypatch):
    trimesh.creation.box((40, 200, 60)).export(tmp_path / "Tälle box.STL", file_type="stl_ascii")
    (tmp_path / ".DS_Store").touch()
    with pytest.raises(UserError, match="pass --units mm"):
        pool_in(tmp_path)
    (item,) = pool_in(tmp_path, units="mm", up_axis="y")
    assert item.half_extents == pytest.approx([0.02, 0.03, 0.1])
    assert World(TaskConfig()).attempt(TABLE, item, Pose((0, 0, 0.801), (0, 0, 0, 1))).settled
    monkeypatch.setattr(preparation, "prepare", None)
    (tmp_path / "Tälle box.STL").rename(tmp_path / "renamed.stl")
    (cached,) = pool_in(tmp_path, units="mm", up_axis="y")
    assert cached.name == "renamed"
    np.testing.assert_array_equal(cached.points, item.points)


def test_a_glb_has_y_up_unless_the_user_says_otherwise(tmp_path):
    trimesh.creation.box((0.04, 0.2, 0.06)).export(tmp_path / "box.glb")
    assert pool_in(tmp_path)[0].half_extents == pytest.approx([0.02, 0.03, 0.1])
    assert pool_in(tmp_path, up_axis="z")[0].half_extents == pytest.approx([0.02, 0.1, 0.03])


def test_a_prepared_hull_is_small_flat_and_close_to_the_source():
    rng, can = np.random.default_rng(0), trimesh.creation.cylinder(0.04, 0.1, sections=200)
    scan = trimesh.convex.convex_hull(can.vertices + rng.uniform(-0.0005, 0.0005, can.vertices.shape))
    vertices = simplified_hull(scan.vertices)
    assert len(vertices) <= 100
    assert (vertices[:, 2] == scan.bounds[0, 2]).sum() >= 12
    assert trimesh.convex.convex_hull(vertices).volume > 0.95 * scan.volume


def test_the_scanned_objects_rest_when_prepared(reference_data):
    pool, world = pool_in(reference_data / "clutter/ycb"), World(TaskConfig())
    assert len(pool) == 10
    for item in pool:
        assert item.mass_kg == pytest.approx(0.1)
        assert world.attempt(TABLE, item, Pose((0, 0, 0.701 - item.bounds[0, 2]), (0, 0, 0, 1))).settled, item.name


def test_an_object_that_cannot_stand_is_placed_as_it_falls(tmp_path, caplog):
    leaning = trimesh.creation.box((0.04, 0.06, 0.2), trimesh.transformations.rotation_matrix(0.5, (0, 1, 0)))
    leaning.export(tmp_path / "leaning.obj")
    (item,) = pool_in(tmp_path)
    assert item.half_extents == pytest.approx([0.1, 0.03, 0.02], abs=0.001)
    assert "leaning tips by 61°" in caplog.text
    assert item.for_physics("source").half_extents == pytest.approx(leaning.extents / 2, abs=1e-5)


@pytest.mark.parametrize(("x_m", "settled"), [(0.2, True), (0.27, False)])
def test_the_gap_between_two_feet_does_not_rest_on_the_tables_edge(tmp_path, x_m, settled):
    legs = [box(0.02, 0.06, 0.02, (side * 0.07, 0, 0)) for side in (-1, 1)]
    join([*legs, box(0.16, 0.06, 0.01, (0, 0, 0.02))]).export(tmp_path / "bridge.obj")
    (item,) = pool_in(tmp_path)
    assert (
        World(TaskConfig()).attempt(TABLE, item, Pose((x_m, 0, 0.7011 - item.bounds[0, 2]), (0, 0, 0, 1))).settled
        == settled
    )


def test_an_empty_folder_is_named(tmp_path):
    with pytest.raises(UserError, match="holds 0 URDFs or meshes"):
        pool_in(tmp_path)


@pytest.mark.parametrize("text", ['{"globalscaling": 0.5}', '{"scale": 0.5}', '{"query_region": "in"}', "[]"])
def test_a_misspelt_label_is_named(tmp_path, text):
    (write_laptop(tmp_path) / "label.json").write_text(text)
    with pytest.raises(UserError, match=r"label\.json"):
        pool_in(tmp_path)


def test_a_urdf_far_from_its_origin_is_named(tmp_path):
    far = robot(link("body", BLOCK, 0.2)).replace("<collision>", '<collision><origin xyz="500000 0 0"/>')
    with pytest.raises(UserError, match="too far from its origin"):
        pool_in(write(tmp_path, {"far.urdf": far}))
