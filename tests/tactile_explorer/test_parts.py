import numpy as np
import pytest
import shapely
import trimesh
from shapely import affinity

from benchmarks.objects.concave_parts import write_concave_parts
from common.errors import UserError
from tactile_explorer.assets.parts import Parts, built_in_parts, load_parts
from tactile_explorer.config import TaskConfig
from tactile_explorer.sim.part_checks import check_parts, lookalikes, placed_parts
from tests.common import mesh_writers as write
from tests.common.mesh_writers import Gltf, cuboid, extruded, save

TASK = TaskConfig()
SQUARE = shapely.box(-0.03, -0.03, 0.03, 0.03)


def test_cad_parts_keep_their_concave_outlines_and_are_recentred(tmp_path, caplog):
    write_concave_parts(tmp_path)
    parts = load_parts(TASK.replace(objects=tmp_path, units="mm"))
    bracket = parts.outlines[parts.names.index("angle_bracket")]
    assert bracket.area == pytest.approx(0.12 * 0.03 + 0.03 * 0.06, rel=1e-3)
    assert bracket.bounds == pytest.approx((-0.06, -0.045, 0.06, 0.045), abs=1e-4)
    assert "angle_bracket.stl has its origin 75 mm from its middle" in caplog.text
    check_parts(parts, TASK)
    assert "cannot tell" not in caplog.text
    with pytest.raises(UserError, match="pass --units mm"):
        load_parts(TASK.replace(objects=tmp_path))


def test_a_file_may_hold_several_pieces_in_any_format(tmp_path):
    pair = trimesh.util.concatenate(
        [trimesh.creation.box((0.02, 0.02, 0.02)).apply_translation((x, 0, 0)) for x in (-0.015, 0.015)]
    )
    for name, kind in {"10.OBJ": "obj", "2.stl": "stl_ascii", "3.STL": "stl", "1.ply": "ply"}.items():
        pair.export(tmp_path / name, file_type=kind)
    parts = load_parts(TASK.replace(objects=tmp_path))
    assert parts.names == ("1", "2", "3", "10")
    assert shapely.get_num_geometries(parts.outlines).tolist() == [2] * 4
    np.testing.assert_allclose(shapely.area(parts.outlines), 0.0008, rtol=1e-3)


def test_the_reference_polygons_stay_as_they_are(reference_data, caplog):
    folder = reference_data / "tactile/polygons"
    parts = load_parts(TASK.replace(objects=folder))
    check_parts(parts, TASK)
    assert not caplog.text
    for name, outline in zip(parts.names, parts.outlines, strict=True):
        assert outline.bounds == pytest.approx(
            trimesh.load_mesh(folder / f"{name}.obj").bounds[:, :2].ravel(), abs=1e-4
        )


def test_the_built_in_parts_pass_and_some_are_concave(caplog):
    parts = built_in_parts()
    check_parts(parts, TASK)
    assert not caplog.text
    assert sum(outline.area < 0.95 * outline.convex_hull.area for outline in parts.outlines) >= 3


@pytest.mark.parametrize(
    ("outline", "message"),
    [
        (shapely.box(-0.13, -0.01, 0.13, 0.01), "cannot get round odd.*--workspace-m 0.33"),
        (shapely.Point(0.06, 0).buffer(0.01) | shapely.Point(-0.06, 0).buffer(0.01), "passes odd without touching"),
    ],
)
def test_a_part_that_cannot_work_is_named(outline, message):
    with pytest.raises(UserError, match=message):
        check_parts(Parts(("square", "odd"), (SQUARE, outline)), TASK)


def test_parts_that_feel_alike_get_a_warning_and_mirror_images_do_not(caplog):
    ell = shapely.box(-0.05, -0.02, 0.06, 0.01) | shapely.box(-0.05, -0.02, -0.02, 0.06)
    slotted = affinity.rotate(SQUARE - shapely.box(-0.003, 0, 0.003, 0.03), 30, origin=(0, 0))
    parts = Parts(
        ("square", "slotted", "left", "right"), (SQUARE, slotted, ell, affinity.scale(ell, -1, origin=(0, 0)))
    )
    assert lookalikes(parts, TASK) == [("square", "slotted")]
    check_parts(parts, TASK)
    assert "cannot tell square from slotted" in caplog.text


def test_a_folder_needs_two_parts(tmp_path):
    with pytest.raises(UserError, match="holds 0 OBJ"):
        load_parts(TASK.replace(objects=tmp_path))


def beside_a_square(folder, name, content, **settings):
    save(folder, {name: content, "square.stl": write.stl(cuboid(50, 50, 10))})
    return TASK.replace(objects=folder, units="mm", **settings)


OUTLINES_MM2 = {
    "relative.obj": (write.obj(cuboid(60, 40, 20), cuboid(30, 30, 20, (45, 0, 0)), relative=True), 3300),
    "concave.obj": (write.obj(extruded(write.U_OUTLINE, 20)), 4400),
    "metres.glb": (Gltf.of(cuboid(0.06, 0.04, 0.02)).binary(), 2400),
    "centimetres.dae": (write.dae(cuboid(6, 4, 2), 0.01), 2400),
    "centimetres.3mf": (write.three_mf(write.three_mf_object(cuboid(6, 4, 2)), unit="centimeter"), 2400),
}


@pytest.mark.parametrize("name", OUTLINES_MM2)
def test_a_part_is_seen_from_above_in_its_own_unit(name, tmp_path):
    content, area_mm2 = OUTLINES_MM2[name]
    parts = load_parts(beside_a_square(tmp_path, name, content))
    assert 1e6 * shapely.area(parts.outlines) == pytest.approx([area_mm2, 2500], rel=1e-3)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.glb", Gltf.of(extruded([(-0.03, -0.02), (0.05, -0.02), (-0.03, 0.04)], 0.01)).binary()),
        ("a.dae", write.dae(extruded([(-0.03, -0.02), (0.05, -0.02), (-0.03, 0.04)], 0.01))),
    ],
    ids=["y up", "z up"],
)
def test_no_up_axis_mirrors_a_part(name, content, tmp_path):
    outline = load_parts(beside_a_square(tmp_path, name, content)).outlines[0]
    assert outline.bounds == pytest.approx((-0.03, -0.02, 0.05, 0.04), abs=1e-4)


@pytest.mark.parametrize(
    "shape",
    [cuboid(130, 24, 10, (10, -32, 0)), extruded([(-30, -20), (70, -20), (-30, 50)], 10, (400, 250, 0))],
    ids=["bar beside its origin", "wedge far from its origin"],
)
def test_an_origin_that_the_approach_can_miss_is_moved_into_the_part(shape, tmp_path, caplog):
    task = beside_a_square(tmp_path, "part.stl", write.stl(shape), reach_m=0.003)
    with pytest.raises(UserError, match="passes part without touching"):
        check_parts(load_parts(task), task)
    parts = placed_parts(task)
    check_parts(parts, task)
    assert parts.outlines[0].contains(shapely.Point(0, 0)) and "could miss part" in caplog.text
    assert parts.outlines[1] == load_parts(task).outlines[1]


def test_the_so_101s_parts_with_outlying_origins_are_accepted(reference_data, tmp_path, caplog):
    for name in ("base_so101_v2.stl", "under_arm_so101_v1.stl", "upper_arm_so101_v1.stl"):
        (tmp_path / name).symlink_to(reference_data / "so101/assets" / name)
    task = TASK.replace(objects=tmp_path, reach_m=0.003)
    check_parts(placed_parts(task), task)
    assert caplog.text.count("its origin was moved") == 3


def test_a_bad_file_is_an_error_since_it_is_a_class(tmp_path):
    save(tmp_path, {"bar.stl": write.stl(cuboid(80, 20, 10))})
    with pytest.raises(UserError, match=r"part\.stl is cut short"):
        load_parts(beside_a_square(tmp_path, "part.stl", write.stl(cuboid(60, 40, 20))[:400]))


def test_advice_on_units_does_not_go_round_in_a_circle(tmp_path):
    task = beside_a_square(tmp_path, "metres.stl", write.stl(cuboid(0.06, 0.04, 0.02)))
    for units in ("m", "mm"):
        with pytest.raises(UserError, match="seems to be in other units"):
            load_parts(task.replace(units=units))
    (tmp_path / "metres.stl").unlink()
    with pytest.raises(UserError, match="states its own unit"):
        load_parts(beside_a_square(tmp_path, "huge.glb", Gltf.of(cuboid(60, 40, 20)).binary()))
