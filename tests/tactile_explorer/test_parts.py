import numpy as np
import pytest
import shapely
import trimesh
from shapely import affinity

from benchmarks.concave_parts import write_concave_parts
from common.errors import UserError
from tactile_explorer.assets.parts import Parts, built_in_parts, load_parts
from tactile_explorer.config import TaskConfig
from tactile_explorer.sim.part_checks import check_parts, lookalikes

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
