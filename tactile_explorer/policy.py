"""A trained policy, for `TactileExplorer-v0`."""

import numpy as np
import torch

from tactile_explorer.models.agent import FIRST_ANSWER, Agent
from tactile_explorer.task.belief import Belief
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
        if agent.network is not None and agent.network.answers:
            move = self._all_in_one(probes, belief, answer=False)
            return int(move.argmax() if deterministic else move.multinomial(1))
        # Seeded from torch, so that one seed fixes every explorer.
        rng = np.random.default_rng(int(torch.randint(2**62, ())))
        self._previous = probes, int(agent.explore(probes, belief, rng, deterministic=deterministic)[0])
        return self._previous[1]

    def probabilities(self, grid: np.ndarray) -> np.ndarray:
        """[parts], for one grid with or without the finger. In an open set one more follows, for an unknown part."""
        probes, agent = self._probes(grid), self._agent
        belief = agent.discriminator.predict(probes)
        if agent.network is not None and agent.network.answers:
            return self._all_in_one(probes, belief, answer=True)[FIRST_ANSWER:].numpy()
        return belief.probabilities[0]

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

    @torch.no_grad()
    def _all_in_one(self, probes: Probes, belief: Belief, answer: bool) -> torch.Tensor:
        """The all-in-one policy's action probabilities, given that it must answer or that it must move."""
        network = self._agent.network
        assert network is not None
        obs = network.observe(probes, belief, self._agent.allowed_moves(probes, belief) & (not answer))
        obs["allowed"][:, FIRST_ANSWER:] = answer
        return network.distribution(obs).log_probs[0].exp()
