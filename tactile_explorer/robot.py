"""Naming a part with a real probe."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from common.evaluation import seeded_sampling
from tactile_explorer.models.agent import FIRST_ANSWER, load_agent
from tactile_explorer.models.pose_verifier import Pose, Status
from tactile_explorer.sim.approach import plan_approach
from tactile_explorer.task.grid import CONTACT, Probes


@dataclass(frozen=True)
class Answer:
    """What `Identifier.identify` found."""

    prediction: int | None
    """The likeliest part, also if it is unsure of it. None if no pose of that part explains what was felt."""
    name: str | None
    """None unless `status` is "known"."""
    confidence: float
    actions: int
    """Moves after the approach or the search."""
    grid: np.ndarray
    status: Status = "known"
    """"known", "unsure", or with an open set also "unknown" or "empty"."""
    pose: Pose | None = None
    """Where a known part lies."""
    moves: int = 0
    """All calls of `try_move`, those of the search too."""


class Identifier:
    """Drives a probe through `try_move(move)`, which says whether it touched.

    `try_move` must go one cell up (0, towards -x), right (1, +y), down (2, +x) or left (3, -y), and on touching return
    to the cell that it came from. It is never asked to leave the workspace. `settings` are those of `evaluate`, such as
    `objects=`, `explorer="edge"` and `discriminator="bayes"`.
    """

    def __init__(self, try_move: Callable[[int], bool], checkpoint: str | Path | None = None, **settings: Any) -> None:
        self._try_move, self._agent = try_move, load_agent(checkpoint, **settings)
        self._approach, self._moves = plan_approach(self._agent.parts, self._agent.config.task), 0
        self._warm_up()

    def identify(self, seed: int = 0) -> Answer:
        """Explore until sure, or for `max_ep_len` moves. The probe must start in the corner cell (0, 0)."""
        agent, task, rng = self._agent, self._agent.config.task, np.random.default_rng(seed)
        probes, self._moves = Probes.blank(1, task.cells), 0
        for move in self._approach.moves.tolist():
            if all(self._move(probes, move) for _ in range(1 + self._approach.retries)):
                break
        belief = agent.discriminator.predict(probes)
        with seeded_sampling(seed):
            for actions in range(task.max_ep_len + 1):
                action = int(agent.decide(probes, belief, rng)[0])
                if action >= FIRST_ANSWER or actions == task.max_ep_len or agent.found_nothing(probes)[0]:
                    break
                self._move(probes, action)
                belief = agent.discriminator.update(belief, probes)
        (found,) = agent.verifier.conclude(probes.grids, belief, np.array([action - FIRST_ANSWER]))
        return Answer(
            found.prediction,
            agent.parts.names[found.prediction or 0] if found.status == "known" else None,
            found.confidence,
            actions,
            probes.images()[0, 0],
            found.status,
            found.pose,
            self._moves,
        )

    def _warm_up(self) -> None:
        """Load the compiled kernels now, so that the probe does not wait for them in the middle of a run."""
        agent, probes = self._agent, Probes.blank(1, self._agent.config.task.cells)
        probes.grids[0, 2:6, 2] = CONTACT
        if agent.config.method.discriminator != "gt":
            belief = agent.discriminator.predict(probes)
            with seeded_sampling(0):
                agent.decide(probes, belief, np.random.default_rng(0))
            agent.verifier.conclude(probes.grids, belief, np.array([0]))

    def _move(self, probes: Probes, move: int) -> bool:
        moves = np.array([move])
        on_grid = bool(probes.targets(moves)[1][0])
        touched, self._moves = on_grid and bool(self._try_move(move)), self._moves + on_grid
        probes.apply(moves, np.array([touched]))
        return touched
