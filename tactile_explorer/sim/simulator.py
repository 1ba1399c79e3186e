"""Many touch episodes at once."""

import numpy as np

from common.sim.display import ImageWindow
from tactile_explorer.sim.contact import Contacts, Scenes
from tactile_explorer.task.grid import CONTACT, FREE, UNKNOWN, Probes, approach_cells, approach_moves
from tactile_explorer.task.touch_map import touch_map


class Simulator:
    """The rules of the task, for any backend. It has no rewards and ends no episode."""

    def __init__(self, contacts: Contacts) -> None:
        self.contacts, self.task = contacts, contacts.task
        self._moves, self._path = approach_moves(self.task.cells), approach_cells(self.task.cells)
        self._window = ImageWindow("--render-ob") if self.task.render_ob else None

    def sample_scenes(self, count: int, rng: np.random.Generator) -> Scenes:
        return Scenes.sample(self.task, len(self.contacts.parts), count, rng)

    def start(self, scenes: Scenes, rng: np.random.Generator) -> Probes:
        """Fingers that have walked the approach up to their first contact, true or false."""
        probes = Probes.blank(len(scenes), self.task.cells)
        if not self.task.start_on_border:
            return probes
        touched = self._noisy(self.contacts.touches(scenes, self._path[None]), rng)
        found = np.asarray(touched.any(1))
        free_moves = np.where(found, touched.argmax(1), len(self._path))
        order = np.arange(len(self._path)) - free_moves[:, None]
        probes.grids[:, self._path[:, 0], self._path[:, 1]] = np.where(
            order < 0, FREE, np.where(order == 0, CONTACT, UNKNOWN)
        )
        probes.fingers = np.where(free_moves[:, None] > 0, self._path[free_moves - 1], 0)
        probes.last_moves, probes.last_touched = self._moves[free_moves.clip(max=len(self._path) - 1)], found
        return probes

    def move(self, probes: Probes, scenes: Scenes, moves: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Try one move with each finger. Returns what the cells that they aimed at held before."""
        cells, _ = probes.targets(moves)
        before = probes.apply(moves, self._noisy(self.contacts.touches(scenes, cells[:, None])[:, 0], rng))
        self.contacts.show(scenes, probes.fingers)
        if self._window is not None:
            self._window.show(touch_map(probes.images()[0, 0]))
        return before

    def _noisy(self, touches: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return touches ^ (rng.random(touches.shape, np.float32) < self.task.sensor_noise)
