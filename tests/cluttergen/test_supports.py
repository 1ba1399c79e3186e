import json

import gymnasium
import mujoco
import numpy as np
import pytest
import trimesh

from benchmarks.scene_check import is_stable
from cluttergen import generate
from cluttergen.assets.supports import load_supports
from cluttergen.config import TaskConfig
from cluttergen.evaluation import evaluate
from cluttergen.sim.world import World
from cluttergen.task.region import Scene, Site, task_sites
from tests.cluttergen.model_files import write_bin, write_shelf


def scenes_on(support, out, *flags):
    generate.main(map(str, ["--support", support, "--out", out, "--count", 4, "--num-objects", 5, *flags]))
    return sorted(out.glob("scene_*.json"))


def test_a_bin_of_one_mesh_is_hollow(tmp_path, household):
    task = TaskConfig(support=str(write_bin(tmp_path / "bin.stl")), units="mm", support_region="in")
    (support,) = load_supports(task)
    assert support.half_extents == pytest.approx((0.25, 0.3, 0.1))
    assert [level.height_m for level in support.levels] == pytest.approx([0.006])
    can, world = household["soup_can"], World(task)
    region = Site.whole(support).region(can, [])
    assert (*region.centre, *region.half_extents) == pytest.approx((0, 0, 0.1, 0.25, 0.3, 0.1))
    on_floor, in_wall = (region.release_pose(can, np.array([x, 0.5, 0.058 / 0.2, 0])) for x in (0.5, 0.98))
    assert world.attempt(Scene(support, []), can, on_floor).settled
    assert not world.attempt(Scene(support, []), can, in_wall).settled


def test_scenes_in_a_bin_hold_up_in_pybullet_and_mujoco(tmp_path):
    flags = "--units", "mm", "--support-region", "in", "--formats", "mjcf", "glb"
    paths = scenes_on(write_bin(tmp_path / "bin.stl"), tmp_path / "out", *flags)
    assert all(map(is_stable, paths))
    scene = json.loads(paths[0].read_text())
    assert scene["support"]["position"] == pytest.approx([-0.3, 0.1, -0.05])
    assert all(entry["position"][2] < 0.02 for entry in scene["objects"])
    model = mujoco.MjModel.from_xml_path(str(paths[0].with_suffix(".xml")))
    data = mujoco.MjData(model)
    mujoco.mj_step(model, data, round(2 / model.opt.timestep))
    assert np.linalg.norm((data.qpos - model.qpos0).reshape(5, 7)[:, :3], axis=1).max() < 0.01


@pytest.mark.parametrize(("flags", "heights"), [((), {0.02, 0.42}), (("--support-region", "on"), {0.82})])
def test_a_shelf_is_filled_on_each_board_or_on_its_top(tmp_path, flags, heights):
    paths = scenes_on(write_shelf(tmp_path / "shelf"), tmp_path / "out", *flags)
    scenes = [json.loads(path.read_text()) for path in paths]
    assert scenes[0]["support"]["source"] == "../shelf/mobility.urdf"
    assert {round(entry["position"][2], 2) for scene in scenes for entry in scene["objects"]} == heights
    assert all(map(is_stable, paths))


def test_a_support_with_no_flat_surface_is_named(tmp_path, mistake):
    trimesh.creation.cone(0.3, 0.5).export(tmp_path / "cone.obj")
    assert "no flat surface on cone" in mistake(generate.main, "--support", tmp_path / "cone.obj", "--out", tmp_path)
    assert "no support at" in mistake(generate.main, "--support", tmp_path / "none.obj", "--out", tmp_path)


def test_labelled_objects_of_the_pool_can_be_supports(tmp_path):
    write_shelf(tmp_path / "shelf" / "0")
    task = TaskConfig(objects=str(tmp_path), fixed_scene_only=False)
    assert [site.support.inside for site in task_sites(task, load_supports(task))] == [False, True]
    assert not load_supports(task.replace(fixed_scene_only=True))


@pytest.mark.parametrize(
    ("change", "shift_m", "yaw", "resize_m"),
    [
        ("shift", 0.15, 0, (0, 0)),
        ("turn", 0, np.pi, (0, 0)),
        ("shrink", 0, 0, (-0.1, 0)),
        ("grow", 0, 0, (0, 0.1)),
        ("all", 0.15, np.pi, (-0.1, 0.1)),
    ],
)
def test_a_change_of_region_spans_the_papers_range(change, shift_m, yaw, resize_m):
    (site,), rng = task_sites(TaskConfig(region_change=change), []), np.random.default_rng(0)
    assert site.support.half_extents == (0.7, 0.7, 0.35)
    drawn = np.array([(*new.position, new.yaw, *new.half_extents) for new in (site.changed(rng) for _ in range(999))])
    for end, sign, resize in zip((drawn.min(0), drawn.max(0)), (-1, 1), resize_m, strict=True):
        assert end == pytest.approx([sign * shift_m] * 2 + [sign * yaw, 0.3 + resize, 0.35 + resize], rel=0.02)


def test_coverage_counts_the_cells_of_the_region():
    settings = {"policy": "rrs", "num_objects": 1, "num_pool_objs": 1, "num_workers": 0, "region_change": "turn"}
    assert evaluate(episodes=1, **settings).summary["coverage"] == pytest.approx(1 / 42)
    assert evaluate(episodes=60, region_half_extents=(0.1, 0.15), **settings).summary["coverage"] == 1


@pytest.mark.parametrize("at_random", [False, True])
def test_a_large_pool_is_used_a_few_objects_at_a_time(household, at_random):
    settings = {"num_pool_objs": 3, "num_episode_to_replace_pool": 20, "random_select_objs_pool": at_random}
    env = gymnasium.make("ClutterGen-v0", objects=list(household.values()), num_objects=2, **settings)
    firsts = []
    for episode in range(40):
        env.reset(seed=None if episode else 0)
        firsts.append(env.step(np.zeros(4))[4]["item"])
    lots = [set(firsts[:20]), set(firsts[20:])]
    assert list(map(len, lots)) == [3, 3]
    assert lots[0] != lots[1]
    assert (lots == [{0, 1, 2}, {3, 4, 5}]) != at_random
