"""The touch grid, and what a move does to it. The simulator and the real robot share this."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from common.errors import UserError
from tactile_explorer.task.batch import Batch

FREE, CONTACT, UNKNOWN = 0, 255, 127
FINGER, FINGER_ON_CONTACT = 63, 191

UP, RIGHT, DOWN, LEFT = range(4)
STEPS = np.array([(-1, 0), (0, 1), (1, 0), (0, -1)])
"""The change of (i, j) for each move. They are in clockwise order."""


@dataclass
class Probes(Batch):
    """What N fingers have felt. It holds nothing that a real robot would not know."""

    grids: np.ndarray
    """[N, cells, cells] uint8: the latest reading of each cell, without the finger."""
    fingers: np.ndarray
    """[N, 2]: the cell of each finger."""
    last_moves: np.ndarray
    last_touched: np.ndarray

    @classmethod
    def blank(cls, count: int, cells: int) -> Self:
        """Fingers in the corner (0, 0)."""
        grids = np.full((count, cells, cells), UNKNOWN, np.uint8)
        grids[:, 0, 0] = FREE
        return cls(grids, np.zeros((count, 2), np.int64), np.full(count, DOWN), np.zeros(count, bool))

    @classmethod
    def from_image(cls, image: np.ndarray, cells: int) -> Self:
        """One probe, from a grid with or without the finger."""
        if np.squeeze(image).shape != (cells, cells):
            raise UserError(f"the grid has shape {np.shape(image)}; give one of {cells} × {cells} cells")
        probes = cls.blank(1, cells)
        probes.grids[0] = without_finger(np.squeeze(image))
        probes.fingers[0] = divmod(int(np.isin(image, (FINGER, FINGER_ON_CONTACT)).argmax()), cells)
        return probes

    def targets(self, moves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The cell [N, 2] that each move aims at, clipped to the grid, and whether it was on the grid."""
        wanted = self.fingers + STEPS[moves]
        cells = wanted.clip(0, self.grids.shape[1] - 1)
        return cells, (cells == wanted).all(1)

    def neighbours(self) -> tuple[np.ndarray, np.ndarray]:
        """The cells [N, 4, 2] that the four moves aim at, and their readings. Beyond the grid counts as contact."""
        wanted = self.fingers[:, None] + STEPS
        cells = wanted.clip(0, self.grids.shape[1] - 1)
        readings = self.grids[np.arange(len(self))[:, None], cells[..., 0], cells[..., 1]]
        return cells, np.where((cells == wanted).all(2), readings, CONTACT)

    def apply(self, moves: np.ndarray, touched: np.ndarray) -> np.ndarray:
        """Mark each move's reading and move the fingers that felt nothing. Returns what the cells held before."""
        cells, on_grid = self.targets(moves)
        rows, (i, j) = np.arange(len(self)), cells.T
        before = self.grids[rows, i, j]
        self.grids[rows, i, j] = np.where(on_grid, np.where(touched, CONTACT, FREE), before)
        self.fingers = np.where((on_grid & ~touched)[:, None], cells, self.fingers)
        self.last_moves, self.last_touched = np.array(moves), touched | ~on_grid
        return before

    def images(self) -> np.ndarray:
        """[N, 1, cells, cells]: the grids with the fingers drawn in."""
        images = self.grids.copy()
        rows, (i, j) = np.arange(len(self)), self.fingers.T
        images[rows, i, j] = np.where(images[rows, i, j] == CONTACT, FINGER_ON_CONTACT, FINGER)
        return images[:, None]


def without_finger(images: np.ndarray) -> np.ndarray:
    return np.where(images == FINGER, FREE, np.where(images == FINGER_ON_CONTACT, CONTACT, images)).astype(np.uint8)
