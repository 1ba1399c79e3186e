"""A trained policy, for `TactileExplorer-v0`."""

import numpy as np
import torch

from tactile_explorer.models.agent import Agent
from tactile_explorer.models.explorers.base import ExplorerInput
from tactile_explorer.task.grid import CONTACT, DOWN, RIGHT, UNKNOWN, Probes


class Policy:
    """Call it with an observation for a move, until `probabilities` is sure enough for you.

    `env_kwargs` make the env that it was trained on, and `names` are the parts.
    """

    def __init__(self, agent: Agent) -> None:
        self._agent, self.names = agent, agent.parts.names
        windows = {"render_pybullet": False, "render_ob": False}
        self.env_kwargs = agent.config.task.flat() | windows | {"objects": agent.parts}
        self._previous: tuple[Probes, int] | None = None

    def __call__(self, obs: np.ndarray, deterministic: bool = False) -> int:
        """The next move, from 0 to 3."""
        probes, agent = self._probes(obs), self._agent
        self._recall_last_move(probes)
        belief = agent.discriminator.predict(probes)
        # Seeded from torch, so that one seed fixes every explorer.
        rng = np.random.default_rng(int(torch.randint(2**62, ())))
        inputs = ExplorerInput(probes, agent.discriminator, None, rng, belief, deterministic)
        self._previous = probes, int(agent.explorer.move(inputs)[0])
        return self._previous[1]

    def probabilities(self, grid: np.ndarray) -> np.ndarray:
        """[parts], for one grid with or without the finger. In an open set one more follows, for an unknown part."""
        probes, agent = self._probes(grid), self._agent
        return agent.explorer.probabilities(probes, agent.discriminator.predict(probes))[0]

    def _probes(self, obs: np.ndarray) -> Probes:
        return Probes.from_image(obs, self._agent.config.task.cells)

    def _recall_last_move(self, probes: Probes) -> None:
        """Restore the last move, which the edge follower needs and a grid does not show; or detect a new episode."""
        if self._previous is not None:
            before, move = self._previous
            i, j = before.targets(np.array([move]))[0][0]
            before.apply(np.array([move]), probes.grids[:, i, j] == CONTACT)
            if np.array_equal(before.grids, probes.grids) and probes.grids[0, i, j] != UNKNOWN:
                probes.last_moves, probes.last_touched = before.last_moves, before.last_touched
                return
        row, column = probes.fingers[0]
        probes.last_moves[0], probes.last_touched[0] = DOWN if row == column else RIGHT, (probes.grids == CONTACT).any()
