import gymnasium
import numpy as np
import pytest
import shapely
from gymnasium.utils.env_checker import check_env

import tactile_explorer  # noqa: F401 - registers the env.
from tactile_explorer.assets.parts import Parts, built_in_parts
from tactile_explorer.config import PRESETS, TaskConfig
from tactile_explorer.sim.backends import open_simulator
from tactile_explorer.sim.contact import GeometricContacts, Scenes
from tactile_explorer.sim.simulator import Simulator
from tactile_explorer.task.grid import CONTACT, DOWN, FINGER, FREE, LEFT, RIGHT, UNKNOWN, UP

# Unturned at the middle, the first is felt from i = 22 to 38 and from j = 16 to 44.
BLOCKS = Parts(("bar", "square"), (shapely.box(-0.02, -0.05, 0.02, 0.05), shapely.box(-0.03, -0.03, 0.03, 0.03)))
MIDDLE = {"object": 0, "yaw": 0.0, "centre": (0.15, 0.15)}


@pytest.mark.parametrize("preset", PRESETS)
def test_the_presets_have_the_papers_task(preset):
    task = PRESETS[preset].task
    assert (task.cells, task.shift_m, task.reach_m, task.sensor_noise) == (60, 0.005, 0.0201, 0.005)
    assert (task.terminal_confidence, task.max_ep_len, task.num_orientations) == (0.98, 2000, -1)


@pytest.mark.parametrize("backend", ["geometric", "pybullet"])
def test_contact_maps_match_the_authors_simulator(backend, reference_data):
    recorded = np.load(reference_data / "tactile/contact_grids.npz")
    with gymnasium.make("TactileExplorer-v0", objects=reference_data / "tactile/polygons", backend=backend) as env:
        wrong = 0
        for index, expected in enumerate(recorded["contact"]):
            env.reset(options={name: recorded[name][index] for name in ("object", "yaw", "centre")})
            wrong += (env.unwrapped.contact_map() != expected).sum()
    assert wrong / recorded["contact"].sum() <= 0.025


def test_the_two_backends_agree():
    parts, task = built_in_parts(), TaskConfig()
    scenes = Scenes.sample(task, len(parts), 10, np.random.default_rng(0))
    scenes.objects = np.arange(10)
    geometric, bodies = (
        open_simulator(parts, task.replace(backend=name)).contacts.maps(scenes) for name in ("geometric", "pybullet")
    )
    assert (geometric != bodies).sum() / geometric.sum() < 0.005


def test_an_episode_by_the_rules():
    env = gymnasium.make("TactileExplorer-v0", objects=BLOCKS, sensor_noise=0.0, max_ep_len=3)
    (grid,), info = env.reset(seed=0, options=MIDDLE)
    assert info == {"object": 0}
    assert (grid[21, 21], grid[22, 21]) == (FINGER, CONTACT)
    assert np.count_nonzero(grid == FREE) == 42
    assert grid[1, 0] == FREE
    assert grid[0, 1] == UNKNOWN
    (grid,), *_ = env.step(RIGHT)
    assert (grid[21, 21], grid[21, 22]) == (FREE, FINGER)
    (grid,), _, terminated, truncated, _ = env.step(DOWN)
    assert (grid[21, 22], grid[22, 22], terminated, truncated) == (FINGER, CONTACT, False, False)
    assert env.step(UP)[2:4] == (False, True)


def test_a_move_off_the_grid_does_nothing():
    env = gymnasium.make("TactileExplorer-v0", start_on_border=False, sensor_noise=0.5)
    before, _ = env.reset(seed=0)
    for move in [UP, LEFT] * 5:
        np.testing.assert_array_equal(env.step(move)[0], before)


def test_yaw_turns_the_part_from_x_towards_y():
    env = gymnasium.make("TactileExplorer-v0", objects=Parts(("a", "b"), (shapely.box(0, -0.001, 0.1, 0.001),) * 2))
    env.reset(options=MIDDLE | {"yaw": np.pi / 2})
    assert env.unwrapped.contact_map()[30, 50]
    assert not env.unwrapped.contact_map()[50, 30]


def test_the_approach_is_noisy_too():
    simulator, rng = Simulator(GeometricContacts(BLOCKS, TaskConfig(sensor_noise=0.01))), np.random.default_rng(0)
    probes, _ = simulator.start(Scenes(np.zeros(4000, int), np.zeros(4000), np.full((4000, 2), 0.15)), rng)
    assert (probes.fingers.sum(1) < 42).mean() == pytest.approx(1 - 0.99**42, abs=0.025)


def test_scenes_have_the_stated_spread():
    scenes = Scenes.sample(TaskConfig(num_orientations=4), 10, 2000, np.random.default_rng(0))
    assert np.unique(scenes.yaws).tolist() == pytest.approx(np.arange(4) * np.pi / 2)
    assert 0.0049 < np.abs(scenes.centres_m - 0.15).max() <= 0.005


def test_gymnasium_accepts_the_env():
    env = gymnasium.make("TactileExplorer-v0").unwrapped
    check_env(env)
    assert env.observation_space.shape == (1, 60, 60)
