"""`--arrangement tight`, `pile` and `heap`."""

import json

import gymnasium
import numpy as np
import pybullet
import pytest
import trimesh
from scipy.spatial import ConvexHull

from benchmarks import scene_check
from benchmarks.objects.brackets import write_bracket, write_tote
from benchmarks.objects.heap_check import measure_heap
from benchmarks.objects.jointed_objects import write_jointed_objects
from cluttergen import generate, load_policy, train
from cluttergen.arrangements import Arrangement
from cluttergen.arrangements.pile import Pile
from cluttergen.assets.piling import for_piling
from cluttergen.assets.poses import Pose
from cluttergen.assets.preparation import prepare
from cluttergen.assets.shapes import box, vessel
from cluttergen.assets.sources import solid
from cluttergen.assets.supports import Support
from cluttergen.config import TaskConfig
from cluttergen.sim.contact_world import ContactWorld
from cluttergen.task import heightmap
from cluttergen.task.attempt import Attempt
from cluttergen.task.region import Placement, Scene
from common.geometry.meshes import join
from tests.cluttergen.model_files import write_shelf

TABLE, TOP_M = Support.box((0.25, 0.25, 0.35)), 0.701
UPRIGHT = (0.0, 0.0, 0.0, 1.0)


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    """A whole batch is played for any one scene of it."""
    monkeypatch.setattr(Arrangement, "scenes_per_batch", 4)


@pytest.fixture(scope="module")
def items(household):
    return {item.name: item for item in for_piling(list(household.values()))}


def ready(mesh):
    return for_piling([prepare("thing", solid([mesh]))])[0]


def is_solid_at(item, point_in_file):
    point = item.source_pose.apply(np.array(point_in_file))
    return any((ConvexHull(hull).equations @ (*point, 1) < 0).all() for hull in item.source_hulls)


def standing(item, x_m=0.0, above_m=0.0):
    return Placement(item, Pose((x_m, 0.0, TOP_M + above_m - item.bounds[0, 2]), UPRIGHT))


def test_vessels_are_hollow_and_keep_their_size(items, household):
    assert {name for name, item in items.items() if len(item.source_hulls) > 1} == {"bowl", "mug", "pitcher", "plate"}
    for name, item in items.items():
        assert item.bounds == pytest.approx(household[name].bounds, abs=5e-4)
    assert not is_solid_at(items["mug"], (0, 0, 0.02))
    assert is_solid_at(items["mug"], (0, 0, 0.001))


def test_a_square_bin_on_its_side_is_hollow_into_its_corners():
    walls = [box(0.004, 0.12, 0.08, (x, 0, 0)) for x in (-0.098, 0.098)]
    walls += [box(0.2, 0.004, 0.08, (0, y, 0)) for y in (-0.058, 0.058)]
    y_up = trimesh.transformations.rotation_matrix(-np.pi / 2, (1, 0, 0))
    item = ready(join([box(0.2, 0.12, 0.004), *walls]).apply_transform(y_up))
    assert not any(is_solid_at(item, (x, 0.04, z)) for x in (-0.08, 0, 0.08) for z in (-0.04, 0, 0.04))
    assert is_solid_at(item, (0.098, 0.04, 0.02))


def test_a_box_lies_on_six_faces_and_a_thin_tile_on_two():
    ups = ready(box(0.08, 0.06, 0.04)).up_axes
    assert ups[0] == pytest.approx((0, 0, 1), abs=0.01)
    assert sorted(map(tuple, ups.round(1))) == sorted(map(tuple, np.vstack([np.eye(3), -np.eye(3)])))
    assert ready(box(0.15, 0.12, 0.006)).up_axes[:, 2] == pytest.approx((1, -1), abs=0.01)


def test_a_landing_tells_resting_on_from_tipping_off_and_overhanging(items):
    tin, face, view = items["meat_tin"], heightmap.faces_of(items["tea_box"])[0], heightmap.Heightmap(TABLE, 0)
    view.update([standing(tin)])
    on, off, beside, over = view.land(face, np.array([(0, 0, 0), (0.075, 0, 0), (0.15, 0, 0), (0.24, 0, 0)], float))
    assert (on[heightmap.HEIGHT], beside[heightmap.HEIGHT]) == pytest.approx((0.099, 0.015), abs=0.001)
    assert [row[heightmap.CARRIER] for row in (on, off, beside)] == [0, 0, -1]
    assert on[heightmap.MARGINS].min() > 0.02 > 0 > off[heightmap.MARGINS].max()
    assert over[heightmap.BLOCKED_SHARE] > 0.3 > beside[heightmap.BLOCKED_SHARE] == 0
    assert view.slide_clear(face, np.zeros((1, 3)), np.zeros(1))[0, 0] == pytest.approx(0.05 + 0.044 + 0.005, abs=0.005)


def test_an_attempt_closes_a_small_gap_and_fails_if_what_is_below_gives_way(items):
    world, tin = ContactWorld(TaskConfig(arrangement="pile")), items["meat_tin"]
    for gap_m, touches in ((0.012, True), (0.03, False)):
        attempt = world.attempt(Scene(TABLE, [standing(tin)]), *standing(tin, 0.1 + gap_m))
        assert (attempt.settled, attempt.touches) == (True, touches)
    plank = ready(box(0.3, 0.08, 0.004))
    seesaw = Scene(TABLE, [standing(tin), standing(plank, above_m=0.085)])
    assert [world.attempt(seesaw, *standing(tin, x_m, 0.091)).settled for x_m in (0.0, 0.1)] == [True, False]
    world.close()


@pytest.mark.parametrize("arrangement", ["tight", "pile"])
def test_heavy_and_jointed_objects_make_stable_clutter(scenes_of, tmp_path, arrangement):
    write_jointed_objects(tmp_path / "pool")
    settings = {"policy": "learned", "num_objects": 8, "count": 4, "table_half_extents": (0.25, 0.25, 0.35)}
    paths = sorted(scenes_of(arrangement=arrangement, formats=["mjcf"], **settings).glob("scene_*.json"))
    judged = [scene_check.measure(path) for path in paths]
    means = {name: np.mean([scene[name] for scene in judged]) for name in judged[0]}
    assert (means["stable"], means["overhang"]) == (1, 0)
    assert scene_check.mujoco_drift_m(paths[0].with_suffix(".xml")) < 0.005
    assert means["touch"] > 0.8
    assert means["on_or_in"] > 0.2 if arrangement == "pile" else means["on_or_in"] == 0
    assert means["not_upright"] > 0.1
    entries = [entry for path in paths for entry in json.loads(path.read_text())["objects"]]
    assert all(entry["source"].startswith("../pool/") for entry in entries)
    assert any(entry["joints"] for entry in entries)


def test_a_bowls_urdf_gives_way_to_a_hollow_one_with_its_frame_mass_and_friction(scenes_of, tmp_path):
    (tmp_path / "pool").mkdir()
    vessel(0.04, 0.08, 0.06).apply_translation((0.3, 0, 0.1)).export(tmp_path / "pool/bowl.obj")
    shape = '<geometry><mesh filename="bowl.obj"/></geometry>'
    (tmp_path / "pool/bowl.urdf").write_text(
        '<robot name="bowl"><link name="body"><contact><lateral_friction value="0.8"/></contact><inertial>'
        '<origin xyz="0.3 0 0.12"/><mass value="0.25"/><inertia ixx="1" iyy="1" izz="1" ixy="0" ixz="0" iyz="0"/>'
        f"</inertial><visual>{shape}</visual><collision>{shape}</collision></link></robot>"
    )
    out = scenes_of(arrangement="pile", formats=("mjcf",))
    (entry,) = json.loads((out / "scene_000000.json").read_text())["objects"]
    with scene_check.fresh_world() as world:
        bowl = scene_check.load_entry(entry | {"position": (0, 0, 0), "quaternion_xyzw": UPRIGHT}, out, world, False)
        assert pybullet.getDynamicsInfo(bowl, -1, world)[:2] == pytest.approx((0.25, 0.8))
        pybullet.performCollisionDetection(world)
        (hit,) = pybullet.rayTest((0.3, 0, 1), (0.3, 0, 0), physicsClientId=world)
    assert hit[3][2] == pytest.approx(0.105, abs=0.002)
    assert (out / "scene_000000.xml").read_text().count('group="3"') > 4


def test_a_pile_goes_on_the_boards_of_a_shelf_and_a_seed_gives_it_again(scenes_of, tmp_path):
    write_shelf(shelf := tmp_path / "shelf")
    settings = {"objects": None, "support": shelf, "arrangement": "pile", "num_objects": 4}
    first, again = (scenes_of(**settings, policy="learned", out=tmp_path / name) for name in "ab")
    assert scene_check.is_stable(first / "scene_000000.json")
    assert (first / "scene_000000.json").read_bytes() == (again / "scene_000000.json").read_bytes()


def test_a_pile_takes_no_tower_and_nothing_on_a_point(items):
    plank, puck = ready(box(0.2, 0.1, 0.01)), ready(box(0.02, 0.02, 0.015))
    rules, level = Pile(3, np.random.default_rng(0)), TABLE.levels[0]

    def may_lie_on(item, carrier):
        pose = standing(item, above_m=2 * carrier.half_extents[2] + 0.002).pose
        return rules.accepts(item, Attempt(True, pose, 24, 0.0, None, True, [standing(carrier)]), level)

    assert may_lie_on(plank, items["tuna_can"])
    assert not may_lie_on(items["fork"], items["bottle"])
    assert not may_lie_on(plank, puck)


def test_brackets_in_a_heap_nest_touch_and_stay_put(scenes_of, tmp_path):
    pool, tote = write_bracket(tmp_path / "pool"), write_tote(tmp_path / "tote.stl", (0.14, 0.12))
    out = scenes_of(arrangement="heap", policy="learned", num_objects=12, support=tote, formats=["mjcf"])
    figures = measure_heap(out / "scene_000000.json", trimesh.load_mesh(pool / "bracket.stl"), trimesh.load_mesh(tote))
    assert figures["float_mm"] < 0.5
    assert min(figures["leaning"], figures["nested"]) > 0.2
    assert scene_check.is_stable(out / "scene_000000.json")
    assert scene_check.mujoco_drift_m(out / "scene_000000.xml") < 0.005


def test_a_trained_policy_plays_its_env_and_serves_no_other_arrangement(tmp_path, mistake):
    flags = "--arrangement tight --num-objects 3 --num-envs 4 --num-steps 8 --minibatch-size 16 --total-timesteps 64"
    train.main([*flags.split(), "--eval-episodes", "2", "--num-workers", "0", "--run-dir", str(tmp_path / "run")])
    policy = load_policy(tmp_path / "run")
    with gymnasium.make("ClutterGen-v0", **policy.env_kwargs) as env:
        obs, over = env.reset(seed=0)[0], False
        while not over:
            action = policy(obs)
            assert action in env.action_space
            obs, _, over, _, info = env.step(action)
    assert (len(action), info["placed"]) == (5, 3)
    flags = "--checkpoint", tmp_path / "run", "--arrangement", "spread", "--out", tmp_path / "out"
    assert "trained for --arrangement tight" in mistake(generate.main, *flags)


def test_mistakes(tmp_path, mistake):
    flags = "--arrangement", "pile", "--policy", "free_spot", "--out", tmp_path / "out"
    assert "choose learned, untrained, random, rrs" in mistake(generate.main, *flags)
    assert "chooses no face" in mistake(train.main, "--preset", "paper", "--arrangement", "pile")
    assert "no policy to train" in mistake(train.main, "--arrangement", "heap")
