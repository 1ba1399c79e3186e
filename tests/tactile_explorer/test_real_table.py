"""`Identifier` and `classify` on a table that promises nothing."""

import numpy as np
import pytest
import shapely
from shapely import affinity

from benchmarks.objects.concave_parts import write_parts
from benchmarks.touch.probe import Probe, pose_error_mm
from benchmarks.touch.shapes import KNOWN, NEAR_MISSES, random_polygon
from tactile_explorer.assets.parts import built_in_parts
from tactile_explorer.recordings import classify
from tactile_explorer.robot import Identifier

POLYGONS = [affinity.scale(outline, 1000, 1000, origin=(0, 0)) for outline in built_in_parts().outlines]
BLOCK = shapely.box(0, 0, 50, 40)
PARTS = {
    "angle": KNOWN["angle"],
    "mirrored_angle": affinity.scale(KNOWN["angle"], 1, -1),
    "tee": KNOWN["tee"],
    "block": BLOCK,
    "block_and_pin": BLOCK | shapely.box(85, 10, 105, 30),
}


def lying(outline, degrees, x, y):
    return affinity.translate(affinity.rotate(outline, degrees, (0, 0)), x, y)


@pytest.fixture(scope="module")
def shipped():
    probe = Probe(20.1, np.random.default_rng(0))
    return probe, Identifier(probe)


@pytest.fixture(scope="module")
def untrained(tmp_path_factory):
    write_parts(PARTS, folder := tmp_path_factory.mktemp("parts"))
    probe = Probe(3.0, np.random.default_rng(0))
    return probe, Identifier(probe, objects=folder, units="mm", reach_m=0.003, flip=True, open_set=True)


def identify(pair, part):
    pair[0].lay(part)
    return pair[1].identify()


@pytest.mark.parametrize(("part", "x", "y"), [(1, 165, 145), (4, 125, 175), (7, 185, 150)])
def test_the_papers_policy_names_a_part_that_is_off_centre(shipped, part, x, y):
    answer = identify(shipped, lying(POLYGONS[part], 50 * part, x, y))
    assert (answer.status, answer.name) == ("known", f"polygon_{part}")
    assert (answer.pose.x_m, answer.pose.y_m) == pytest.approx((x / 1000, y / 1000), abs=0.002)


def test_the_papers_policy_gives_no_name_to_a_stranger(shipped):
    answer = identify(shipped, lying(random_polygon(np.random.default_rng(3)), 0, 150, 150))
    assert (answer.status, answer.name, answer.prediction, answer.pose) == ("unsure", None, None, None)


def test_a_run_that_is_cut_short_gives_no_name():
    probe = Probe(20.1, np.random.default_rng(0))
    answer = identify((probe, Identifier(probe, max_ep_len=150, explorer=None)), lying(POLYGONS[2], 10, 150, 150))
    assert (answer.status, answer.best_guess, answer.actions) == ("unsure", "polygon_2", 150)


@pytest.mark.parametrize("name", ["block", "block_and_pin"])
def test_a_piece_that_stands_apart_is_looked_for(untrained, name):
    assert identify(untrained, lying(PARTS[name], 200, 180, 170)).name == name


def test_a_part_at_the_edge_of_the_workspace_is_named(untrained):
    answer = identify(untrained, part := lying(PARTS["tee"], 0, 120, 219))
    assert answer.name == "tee"
    assert pose_error_mm(PARTS["tee"], answer.pose, part) < 2


def test_one_changed_feature_makes_a_stranger_and_twins_get_no_name(untrained):
    assert identify(untrained, lying(NEAR_MISSES["tee with a foot"], 70, 170, 100)).status == "unknown"
    answer = identify(untrained, lying(PARTS["angle"], 70, 170, 100))
    assert (answer.status, answer.confidence) == ("unsure", pytest.approx(0.5, abs=0.3))
    assert "both fit" in answer.reason


def test_classify_needs_enough_of_the_outline_and_finds_a_part_that_lies_elsewhere(shipped, tmp_path):
    parts = lying(POLYGONS[3], 20, 150, 150), lying(POLYGONS[3], 20, 175, 130)
    grids = [identify(shipped, part).grid for part in parts]
    grids.append(identify(shipped, lying(random_polygon(np.random.default_rng(4)), 0, 150, 150)).grid)
    i, j = np.indices((60, 60))
    grids.append(np.where((i < 24) & (j < 28), grids[0], 127))
    for index, grid in enumerate(grids):
        np.save(tmp_path / f"{index}.npy", grid)
    results = classify(sorted(tmp_path.iterdir()), poses=4096)
    assert [result["name"] for result in results] == ["polygon_3", "polygon_3", None, None]
    assert results[1]["pose"]["x_m"] == pytest.approx(0.175, abs=0.002)
    assert all(result["best_guess"] for result in results)
