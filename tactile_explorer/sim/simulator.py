"""Many touch episodes at once."""

import numpy as np

from common.sim.display import ImageWindow
from tactile_explorer.sim.approach import plan_approach
from tactile_explorer.sim.contact import Contacts, Scenes
from tactile_explorer.sim.part_sampler import PartSampler
from tactile_explorer.task.grid import CONTACT, FREE, Probes
from tactile_explorer.task.touch_map import touch_map


class Simulator:
    """The rules of the task, for any backend. It has no rewards and ends no episode.

    `contacts` holds the shapes of `sampler`, which by default is just its parts.
    """

    def __init__(self, contacts: Contacts, sampler: PartSampler | None = None) -> None:
        self.contacts, self.task = contacts, contacts.task
        self.sampler = sampler or PartSampler(contacts.parts, self.task)
        self._approach = plan_approach(self.sampler.known, self.task)
        self._window = ImageWindow("--render-ob") if self.task.render_ob else None

    def start(self, scenes: Scenes, rng: np.random.Generator) -> tuple[Probes, np.ndarray]:
        """Fingers that have walked the approach up to their first contact, true or false, and the moves that took."""
        probes, (moves, retries) = Probes.blank(len(scenes), self.task.cells), self._approach
        path = self._approach.cells
        if not len(path):
            return probes, np.zeros(len(scenes), int)
        touches = self.contacts.touches(scenes, path[None])
        # [tries, N, path]: whether a move has touched on every try so far.
        touched = np.logical_and.accumulate([self._noisy(touches, rng) for _ in range(1 + retries)])
        found = np.asarray(touched[-1].any(1))
        last = np.where(found, touched[-1].argmax(1), len(path) - 1)
        walked = np.arange(len(path)) <= last[:, None]
        rows, steps = walked.nonzero()
        probes.grids[rows, path[steps, 0], path[steps, 1]] = FREE
        probes.grids[found, path[last[found], 0], path[last[found], 1]] = CONTACT
        probes.fingers = np.vstack([(0, 0), path])[last + ~found]
        probes.last_moves, probes.last_touched = moves[last], found
        return probes, (walked * (1 + touched[:-1].sum(0))).sum(1)

    def move(self, probes: Probes, scenes: Scenes, moves: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Try one move with each finger. Returns what the cells that they aimed at held before."""
        cells, _ = probes.targets(moves)
        before = probes.apply(moves, self._noisy(self.contacts.touches(scenes, cells[:, None])[:, 0], rng))
        self.contacts.show(scenes, probes.fingers)
        if self._window is not None:
            self._window.show(touch_map(probes.images()[0, 0]))
        return before

    def close(self) -> None:
        self.contacts.close()

    def _noisy(self, touches: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return touches ^ (rng.random(touches.shape, np.float32) < self.task.sensor_noise)
