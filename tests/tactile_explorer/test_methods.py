"""The explorers, the discriminators and the rewards."""

import numpy as np
import pytest
import torch
from scipy.stats import qmc

from tactile_explorer.assets.parts import Parts, built_in_parts
from tactile_explorer.config import FAST, RewardConfig, TaskConfig
from tactile_explorer.evaluation.episodes import play
from tactile_explorer.models.agent import Agent
from tactile_explorer.models.discriminators.base import Discriminator
from tactile_explorer.models.discriminators.bayes import Bayes
from tactile_explorer.models.encoders import ReadingSum
from tactile_explorer.models.explorers.base import EXPLORERS, ExplorerInput
from tactile_explorer.models.grid_cnn import GridCNN
from tactile_explorer.models.pose_table import PoseTable
from tactile_explorer.sim.contact import GeometricContacts, Scenes
from tactile_explorer.sim.simulator import Simulator
from tactile_explorer.task.belief import Belief
from tactile_explorer.task.grid import CONTACT, DOWN, FINGER, FREE, LEFT, RIGHT, UNKNOWN, UP, Probes
from tactile_explorer.task.move_masks import open_moves, productive_moves
from tactile_explorer.task.rewards import reward_level
from tactile_explorer.training.grid_buffer import turned

PARTS = Parts(built_in_parts().names[:4], built_in_parts().outlines[:4])


def run(episodes=30, **settings):
    agent = Agent(FAST.replace(**{"sensor_noise": 0.0, "poses": 4096, "max_ep_len": 400} | settings), PARTS)
    return play(agent, Simulator(GeometricContacts(PARTS, agent.config.task)), episodes, seed=0)


def drawn(*rows, copies=1):
    """Probes from a sketch: . unknown, o free, x contact, F the finger."""
    cells, probes = np.array([list(row) for row in rows]), Probes.blank(copies, len(rows))
    probes.grids[:] = np.select([cells == ".", cells == "x"], [UNKNOWN, CONTACT], FREE)
    probes.fingers[:] = np.argwhere(cells == "F")
    return probes


def moves(rule, probes, discriminator=None):
    explorer = EXPLORERS[rule](FAST, discriminator, 2)
    return set(explorer.act(ExplorerInput(probes, discriminator, None, np.random.default_rng(0), None)).tolist())


@pytest.mark.parametrize(("poses", "cells"), [(64, 60), (640, 60), (9024, 24)])
def test_the_pose_table_counts_what_brute_force_counts(poses, cells):
    task, rng = TaskConfig(cell_m=0.3 / cells), np.random.default_rng(0)
    contacts, spread = GeometricContacts(PARTS, task), qmc.Halton(6, scramble=False).random(poses)
    scenes = [
        Scenes(np.full(poses, part), 2 * np.pi * spread[:, 0], 0.145 + 0.01 * spread[:, 1:3]) for part in range(4)
    ]
    maps = [contacts.maps(own) for own in scenes]
    # From an empty grid to a full one. The last is reversed, so that every pose disagrees hundreds of times.
    truths = np.stack([maps[n % 4][rng.integers(poses)] for n in range(7)])
    truths ^= rng.random(truths.shape) < np.reshape([0.05] * 6 + [1], (-1, 1, 1))
    known = rng.random(truths.shape) < np.reshape([0, 0.005, 0.02, 0.05, 0.3, 1, 1], (-1, 1, 1))
    grids = np.where(known, np.where(truths, CONTACT, FREE), UNKNOWN).astype(np.uint8)
    queries = rng.integers(cells // 4, 3 * cells // 4, (7, 5, 2))
    matches = PoseTable(PARTS, task, poses).match(grids, levels=3, cells=queries)
    for part, n in np.ndindex(4, 7):
        wrong = ((maps[part] != truths[n]) & known[n]).sum((1, 2))
        extra = wrong - wrong.min()
        assert matches.fewest[n, part] == wrong.min()
        assert matches.poses[n, part].tolist() == [(extra == level).sum() for level in range(3)]
        touching = np.average(maps[part][:, *queries[n].T], axis=0, weights=0.5**extra * (extra < 3))
        np.testing.assert_allclose(matches.touching_shares(0.5)[n, part], touching, atol=1e-5)


@pytest.mark.parametrize(
    ("explorer", "discriminator", "success", "actions"),
    [("edge", "bayes", 0.95, 40), ("info_gain", "bayes", 0.9, 50), ("edge", "icp", 0.8, 120), ("edge", "gt", 1.0, 15)],
)
def test_methods_that_need_no_training_name_the_part(explorer, discriminator, success, actions):
    episodes = run(explorer=explorer, discriminator=discriminator)
    assert episodes.success.mean() >= success
    assert np.median(episodes.actions) < actions


def test_the_shortcut_for_information_gain_gives_what_imagined_grids_give():
    probes = run(12, explorer="edge", discriminator="dummy", max_ep_len=15, sensor_noise=0.01).ends
    learned, (_, readings) = Agent(FAST.replace(poses=1024), PARTS).discriminator, probes.neighbours()
    for weight in learned.classifier.parameters():
        weight.data.normal_(std=0.5)
    question = None, probes, readings == UNKNOWN
    quick, slow = learned.lookahead(*question), Discriminator.lookahead(learned, *question)
    assert np.ptp(slow[readings == UNKNOWN]) > 0.05
    np.testing.assert_allclose(quick[readings == UNKNOWN], slow[readings == UNKNOWN], atol=1e-5)


def test_knowing_nothing_is_never_right_and_cut_episodes_count():
    episodes = run(explorer="not_go_back", discriminator="dummy", max_ep_len=25)
    assert 0 in episodes.scenes.objects
    assert not episodes.success.any()
    assert episodes.report().summary["mean_actions"] == 25


def test_an_episode_stops_on_the_move_that_makes_it_sure():
    episodes = run(explorer="edge", discriminator="bayes", bayes_error_rate=0.03)
    bayes, probes = Bayes(PoseTable(PARTS, TaskConfig(), 4096), 0.03), episodes.starts[np.array([0])]
    confidences = []
    for step in range(episodes.actions[0]):
        probes.apply(episodes.moves[:1, step], episodes.touched[:1, step])
        confidences.append(bayes.probabilities(probes.grids).max())
    assert max(confidences[:-1]) < 0.98 <= confidences[-1]


@pytest.mark.parametrize(("last", "touched", "expected"), [(RIGHT, True, LEFT), (RIGHT, False, UP), (UP, False, LEFT)])
def test_the_edge_follower(last, touched, expected):
    probes = drawn("...", ".Fx", ".x.")
    probes.last_moves[0], probes.last_touched[0] = last, touched
    assert moves("edge", probes) == {expected}


def test_a_false_contact_on_the_approach_traps_only_the_papers_edge_follower():
    for explorer, finds_the_part in ("edge", False), ("robust_edge", True):
        agent = Agent(FAST.replace(explorer=explorer, discriminator="dummy", sensor_noise=0.0), PARTS)
        simulator, rng = Simulator(GeometricContacts(PARTS, agent.config.task)), np.random.default_rng(0)
        scenes, probes = simulator.sampler.sample(8, rng), Probes.blank(8, 60)
        for move, touched in (DOWN, False), (RIGHT, False), (DOWN, False), (RIGHT, True):
            probes.apply(np.full(8, move), np.full(8, touched))
        for _ in range(80):
            simulator.move(probes, scenes, agent.explorer.act(ExplorerInput(probes, None, None, rng, None)), rng)
        assert (((probes.grids == CONTACT).sum((1, 2)) > 8) == finds_the_part).all()


def test_not_go_back():
    assert moves("not_go_back", drawn(".o.", ".Fx", "...", copies=50)) == {LEFT, DOWN}
    assert moves("not_go_back", drawn(".o.", "oFx", ".x.", copies=50)) == {UP, RIGHT, DOWN, LEFT}


def test_info_gain_goes_where_a_reading_would_decide():
    class ReadsOneCell(Discriminator):
        def probabilities(self, grids, scenes=None):
            return np.column_stack([grids[:, 1, 0] / 255, 1 - grids[:, 1, 0] / 255])

    assert moves("info_gain", drawn("...", ".F.", "...", copies=20), ReadsOneCell()) == {LEFT}


def test_move_masks():
    dead_end = drawn("xxxxx", "oooFx", "xxxox", "xxx.x", "xxxxx")
    assert open_moves(dead_end).tolist() == [[False, False, True, True]]
    assert productive_moves(dead_end).tolist() == [[False, False, True, False]]
    assert productive_moves(drawn("F..", "o..", "...")).tolist() == [[False, True, False, False]]
    walled_in = drawn("xxx", "oFx", "xxx")
    assert productive_moves(walled_in).all()


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"reward_type": "sparse"}, [0.3, 0.3, 1]),
        ({"reward_type": "dense_linear"}, [0.3, 0.5, 1]),
        ({"reward_type": "dense_linear", "use_correctness": True}, [0.3, 0.3, 1]),
        (
            {"reward_type": "dense_exp", "exp_knob": 1.0},
            [0.3, (np.exp(0.7) - np.exp(0.5)) / (np.exp(0.9) - np.exp(0.5)), 1],
        ),
        ({"reward_type": "true_class"}, [0.5, 0.3, 0.95]),
    ],
)
def test_rewards(settings, expected):
    belief = Belief(np.array([[0.5, 0.5], [0.3, 0.7], [0.95, 0.05]]), np.zeros((3, 0)))
    levels = reward_level(RewardConfig(**settings), belief, np.zeros(3, int), threshold=0.9, before=np.full(3, 0.3))
    assert levels.tolist() == pytest.approx(expected)


def test_a_turned_grid_is_that_of_a_turned_part():
    maps = GeometricContacts(PARTS, TaskConfig()).maps(
        Scenes(np.zeros(2, int), np.array([0, 1.0]), np.full((2, 2), 0.15))
    )
    rotated = turned(torch.from_numpy(maps[:1] * np.uint8(CONTACT)), torch.tensor([1.0]))[0].numpy() == CONTACT
    assert (rotated != maps[1]).sum() < 0.1 * maps[1].sum()


@pytest.mark.parametrize(("cells", "dropout"), [(20, 0.0), (21, 0.0), (21, 1e-12)])
def test_the_cnn_and_its_gradient_are_those_of_convolutions_over_the_whole_grid(cells, dropout):
    network, grids = GridCNN(cells, dropout), torch.full((5, cells, cells), UNKNOWN, dtype=torch.uint8)
    torch.nn.init.normal_(network.convolutions[2].bias, std=0.1)  # So that blank windows have an output too.
    grids[::2, 3:9, 4], grids[0, -2, -2], grids[0, -1, -1], grids[1, 0, 0] = FREE, CONTACT, FINGER, FREE
    grids[2] = torch.tensor([FREE, CONTACT, UNKNOWN, FINGER])[torch.randint(4, (cells, cells))]
    pooled = torch.max_pool2d(network.convolutions((grids[:, None].float() - UNKNOWN) / 128).relu(), 2)
    ours, dense = network(grids), network.linear(pooled.permute(0, 2, 3, 1).flatten(1)).relu()
    torch.testing.assert_close(ours, dense)
    torch.testing.assert_close(network(grids[3:4]), dense[3:4])
    gradients = [torch.autograd.grad(output.square().sum(), list(network.parameters())) for output in (ours, dense)]
    torch.testing.assert_close(*gradients)


def test_the_sum_of_readings_and_its_gradient_are_those_of_a_dense_product():
    encoder, grids = (
        ReadingSum(9, 5),
        torch.tensor([FREE, CONTACT, UNKNOWN], dtype=torch.uint8)[torch.randint(3, (4, 9, 9))],
    )
    one_hot, weights = torch.stack([grids == FREE, grids == CONTACT], 3).flatten(1).float(), torch.randn(4, 5)
    ours, dense = encoder(grids), encoder.norm(one_hot @ encoder.table)
    torch.testing.assert_close(ours, dense, atol=1e-4, rtol=0)
    gradients = [torch.autograd.grad((output * weights).sum(), encoder.table) for output in (ours, dense)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)
