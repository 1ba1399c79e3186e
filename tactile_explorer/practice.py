"""Cheap extra episodes for the discriminator.

Grids of one episode share one label, so the discriminator needs many episodes rather than many grids, and learns a
few by heart. An episode that is played without it, by the explorer's reflex, costs about a twentieth as much.
"""

import numpy as np

from tactile_explorer.grid_buffer import GridBuffer
from tactile_explorer.models import PatchExplorer
from tactile_explorer.move_masks import productive_moves
from tactile_explorer.simulator import Simulator

_LONGEST = 4
"""As a multiple of the mean length."""


def practise(
    explorer: PatchExplorer,
    simulator: Simulator,
    buffer: GridBuffer,
    episodes: int,
    mean_length: float,
    rng: np.random.Generator,
) -> int:
    """Add two grids of each episode to the buffer: its last, and an earlier one. Returns the env steps taken.

    The lengths are drawn in advance. Stopping by what was felt, or by the truth, would bias the labels.
    """
    lengths = np.sort(rng.gamma(3, mean_length / 3, episodes).clip(1, _LONGEST * mean_length).astype(int))[::-1]
    earlier = (lengths * rng.uniform(0.2, 0.9, episodes)).astype(int)
    scenes, keys = simulator.sample_scenes(episodes, rng), rng.random(episodes)
    probes = simulator.start(scenes, rng)
    for step in range(lengths[0] + 1):
        buffer.add(np.flatnonzero((lengths == step) | (earlier == step)), probes.grids, scenes, keys)
        # The longest come first, so those still going are a slice, and nothing is copied.
        going = slice((lengths > step).sum())
        probes, scenes = probes[going], scenes[going]
        if len(probes):
            simulator.move(probes, scenes, explorer.reflex_moves(probes, productive_moves(probes)), rng)
    return int(lengths.sum())
