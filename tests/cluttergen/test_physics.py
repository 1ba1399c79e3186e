import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from cluttergen.assets.object_asset import MARGIN_M
from cluttergen.assets.poses import Pose
from cluttergen.assets.preparation import prepare_all
from cluttergen.assets.shapes import box
from cluttergen.assets.sources import solid
from cluttergen.assets.supports import Support
from cluttergen.config import TaskConfig
from cluttergen.sim.world import World
from cluttergen.task.observations import FAILED_SPOT, OBSTACLE, REGION_HALF_EXTENTS, RESTING_ACTION
from cluttergen.task.region import Placement, Scene, task_sites

TOP_M, TABLE = 0.7, Support.box((0.3, 0.35, 0.35))


def resting(item, x=0.0, y=0.0, above=0.0):
    return Placement(item, Pose((x, y, TOP_M + MARGIN_M - item.bounds[0, 2] + above), (0, 0, 0, 1)))


@pytest.fixture(params=["prepared", "source"])
def world(request):
    world = World(TaskConfig(physics=request.param))
    yield world
    world.close()


def test_an_object_set_down_on_the_table_is_settled(world, household):
    attempt = world.attempt(Scene(TABLE, [resting(household["mug"], 0.2)]), *resting(household["meat_tin"]))
    assert attempt.settled
    assert 20 <= attempt.steps <= 60
    assert attempt.pose.position == pytest.approx(resting(household["meat_tin"]).pose.position, abs=0.001)


@pytest.mark.parametrize(
    "where",
    [{"x": -0.2, "above": 0.25}, {"x": 0.45}, {"x": 0.31}, {"x": 0.01}, {"x": -0.2, "above": -0.03}],
    ids=["in mid-air", "off the table", "over the edge", "inside another object", "inside the table"],
)
def test_an_attempt_fails(world, household, where):
    assert not world.attempt(
        Scene(TABLE, [resting(household["pitcher"])]), *resting(household["soup_can"], **where)
    ).settled


def test_placed_objects_hold_others_up_and_return_to_their_poses(world, household):
    tin, box = resting(household["meat_tin"]), household["tea_box"]
    on_top = resting(box, above=2 * tin.item.half_extents[2] + 2 * MARGIN_M)
    assert not world.attempt(Scene(TABLE, [tin]), *resting(box, 0.02, above=0.01)).settled
    attempt = world.attempt(Scene(TABLE, [tin]), *on_top)
    assert attempt.settled
    assert attempt.pose.position == pytest.approx(on_top.pose.position, abs=0.002)
    # Another env's scene leaves nothing behind in the shared world.
    assert world.attempt(Scene(TABLE, []), *resting(box)).settled


@pytest.mark.parametrize("stop_when_still", [False, True])
def test_stability(world, household, stop_when_still):
    tin, can = household["meat_tin"], household["soup_can"]
    touching_m = tin.half_extents[0] + can.half_extents[0] + 2 * MARGIN_M
    cans = [resting(can, x_m) for x_m in (touching_m + 0.001, touching_m - 0.004, 0.305)] + [
        resting(can, 0.2, 0, 0.008)
    ]
    scenes = [Scene(TABLE, [resting(tin), placement]) for placement in cans]
    assert [world.settled_scene(scene, stop_when_still) for scene in scenes] == [scenes[0], None, None, None]


def test_an_action_places_the_bounding_box_in_a_turned_region(household):
    mug, task = (
        household["mug"],
        TaskConfig(region_half_extents=(0.1, 0.2), region_position=(0.05, 0), region_yaw=np.pi / 2),
    )
    region = task_sites(task, [])[0].region(mug, [resting(household["pitcher"])])
    assert region.half_extents[2] == pytest.approx(0.12 + 0.041)
    pose = region.release_pose(mug, np.array([1, 0.5, 0, 0.25]))
    assert np.linalg.norm(mug.centre[:2]) > 0.003
    assert pose.apply(mug.centre) == pytest.approx([0.05, 0.1, TOP_M])
    assert pose.apply(np.array([1.0, 0, 0])) - pose.position == pytest.approx([-1, 0, 0])
    assert region.from_world(pose.apply(mug.centre)) == pytest.approx([0.1, 0, -0.161])


def make(household, **settings):
    return gymnasium.make("ClutterGen-v0", objects=[household["tea_box"]], vel_reward_scale=0.0, **settings)


def test_an_episode_by_the_rules(household):
    env = make(household, num_objects=3, max_num_obj_points=8)
    obs, _ = env.reset(seed=0)
    assert obs["context"][REGION_HALF_EXTENTS] == pytest.approx([0.3, 0.35, 0.015])
    outcomes = []
    for x in (0.2, 0.21, 0.5, 0.8):
        obs, reward, terminated, truncated, info = env.step(np.array([x, 0.5, obs["context"][RESTING_ACTION], 0]))
        kinds = obs["scene"][:, 3]
        outcomes.append((reward, terminated, info["success"], (kinds == OBSTACLE).sum(), (kinds == FAILED_SPOT).sum()))
        assert not truncated
    assert outcomes == [
        (100, False, False, 8, 0),
        (0, False, False, 8, 1),
        (100, False, False, 16, 0),
        (300, True, True, 24, 0),
    ]


def test_the_clearance_map_points_to_the_nearest_obstacle(household):
    env = make(household, grid_cells=2)
    obs, _ = env.reset(seed=0)
    obs, *_ = env.step(np.array([0.5, 0.75, obs["context"][RESTING_ACTION], 0]))
    # The box spans ±0.044 in x, and the cells' centres are at x = ±0.15.
    assert obs["clearance"][:, 1, 0] == pytest.approx([0.106, -0.106], abs=0.005)
    assert obs["clearance"][:, 0, 1] == pytest.approx([0.3, 0.3])


def test_five_failures_end_the_episode(household):
    env = make(household)
    env.reset(seed=0)
    steps = [env.step(np.array([0.5, 0.5, 0.0, 0.0])) for _ in range(5)]
    assert [step[2] for step in steps] == [False] * 4 + [True]
    assert not steps[-1][4]["success"]


def test_a_settled_scene_that_is_not_stable_is_no_success():
    """While a plank is fixed, it can hold a weight out beyond the table's edge."""
    pool = prepare_all({"plank": solid([box(0.3, 0.1, 0.005)]), "weight": solid([box(0.08, 0.08, 0.08)])})
    env = gymnasium.make(
        "ClutterGen-v0", objects=pool, num_objects=2, random_select_placing=False, region_half_extents=(0.4, 0.4)
    )
    obs, _ = env.reset(seed=0)
    obs, *_ = env.step(np.array([0.5 + 0.25 / 0.8, 0.5, obs["context"][RESTING_ACTION], 0]))
    z = obs["context"][RESTING_ACTION] + 0.007 / (2 * obs["context"][2])
    *_, info = env.step(np.array([0.5 + 0.35 / 0.8, 0.5, z, 0]))
    assert (info["placed"], info["success"]) == (2, False)


@pytest.mark.filterwarnings("ignore:.*(infinity|symmetric)")
def test_gymnasium_accepts_the_env(household):
    env = gymnasium.make("ClutterGen-v0").unwrapped
    check_env(env)
    assert [item.name for item in env.pool] == list(household)


@pytest.mark.parametrize(("x_m", "above_m", "settles"), [(0.0, 0.0001, True), (0.19, 0.0001, False), (0.0, 0.2, False)])
def test_a_hasty_attempt_has_the_outcome_and_the_track_of_a_whole_one(household, x_m, above_m, settles):
    tin = household["meat_tin"]
    scene, release = Scene(TABLE, [resting(tin, 0.2)]), resting(tin, x_m, above=above_m)
    whole = World(TaskConfig(physics="source")).attempt(scene, *release, 4)
    hasty = World(TaskConfig(physics="source")).hasty_attempt(scene, *release, 4)
    assert hasty.settled == whole.settled == settles
    assert hasty.track == pytest.approx(whole.track, abs=1e-3)
    assert hasty.steps == (4 if x_m else whole.steps)
