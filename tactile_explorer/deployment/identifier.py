"""Naming a part with a real probe."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from common.evaluation import seeded_sampling
from tactile_explorer.models.agent import FIRST_ANSWER, load_agent
from tactile_explorer.task.grid import Probes, approach_moves


@dataclass(frozen=True)
class Answer:
    """What `Identifier.identify` found."""

    prediction: int | None
    """The class, or None if nothing that was felt tells the parts apart."""
    name: str | None
    confidence: float
    actions: int
    """Moves after the approach."""
    grid: np.ndarray


class Identifier:
    """Drives a probe through `try_move(move)`, which says whether it touched.

    `try_move` must go one cell up (0, towards -x), right (1, +y), down (2, +x) or left (3, -y), and on touching return
    to the cell that it came from. It is never asked to leave the workspace. `settings` are those of `evaluate`, such as
    `objects=`, `explorer="edge"` and `discriminator="bayes"`.
    """

    def __init__(self, try_move: Callable[[int], bool], checkpoint: str | Path | None = None, **settings: Any) -> None:
        self._try_move, self._agent = try_move, load_agent(checkpoint, **settings)

    def identify(self, seed: int = 0) -> Answer:
        """Explore until sure, or for `max_ep_len` moves. The probe must start in the corner cell (0, 0)."""
        agent, task, rng = self._agent, self._agent.config.task, np.random.default_rng(seed)
        probes = Probes.blank(1, task.cells)
        for move in approach_moves(task.cells) if task.start_on_border else ():
            if self._move(probes, int(move)):
                break
        with seeded_sampling(seed):
            for actions in range(task.max_ep_len + 1):
                belief = agent.discriminator.predict(probes)
                action = int(agent.decide(probes, belief, rng)[0])
                if action >= FIRST_ANSWER or actions == task.max_ep_len:
                    break
                self._move(probes, action)
        best = action - FIRST_ANSWER if action >= FIRST_ANSWER else int(belief.prediction[0])
        prediction, name = (best, agent.parts.names[best]) if best >= 0 else (None, None)
        return Answer(prediction, name, float(belief.confidence[0]), actions, probes.images()[0, 0])

    def _move(self, probes: Probes, move: int) -> bool:
        moves = np.array([move])
        touched = bool(probes.targets(moves)[1][0] and self._try_move(move))
        probes.apply(moves, np.array([touched]))
        return touched
