"""The explorers that follow a fixed rule. Each gives one move for each finger."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tactile_explorer.models.discriminators.base import Discriminator
from tactile_explorer.sim.contact import Scenes
from tactile_explorer.task.belief import Belief
from tactile_explorer.task.grid import CONTACT, UNKNOWN, Probes


class ExplorerInput(NamedTuple):
    probes: Probes
    discriminator: Discriminator
    scenes: Scenes | None
    """Only to be passed on to the discriminator, in case that is the `gt` oracle."""
    rng: np.random.Generator
    belief: Belief


def random(inputs: ExplorerInput) -> np.ndarray:
    return inputs.rng.integers(4, size=len(inputs.probes))


def not_go_back(inputs: ExplorerInput) -> np.ndarray:
    """Any unknown neighbour, or else any move."""
    return _any_of(inputs.probes.neighbours()[1] == UNKNOWN, inputs.rng)


def info_gain(inputs: ExplorerInput) -> np.ndarray:
    """The unknown neighbour whose reading is expected to leave the least entropy, or else any move."""
    probes, discriminator, scenes, rng, belief = inputs
    unknown = probes.neighbours()[1] == UNKNOWN
    entropies = np.where(unknown, discriminator.lookahead(belief, probes, unknown, scenes), np.inf)
    return _any_of(entropies <= entropies.min(1, keepdims=True) + 1e-9, rng)


def edge(inputs: ExplorerInput) -> np.ndarray:
    """Follow the outline: turn clockwise after a contact, else anticlockwise, and skip known contacts."""
    probes = inputs.probes
    first = probes.last_moves + np.where(probes.last_touched, 1, -1)
    in_turn = (first[:, None] + np.arange(4)) % 4
    is_open = np.take_along_axis(probes.neighbours()[1], in_turn, 1) != CONTACT
    return (first + is_open.argmax(1)) % 4


RULES: dict[str, Callable[[ExplorerInput], np.ndarray]] = {
    "random": random,
    "not_go_back": not_go_back,
    "info_gain": info_gain,
    "edge": edge,
}


def _any_of(preferred: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A uniform choice among the preferred moves [N, 4], or among all where none is."""
    return (rng.random(preferred.shape) + preferred).argmax(1)
