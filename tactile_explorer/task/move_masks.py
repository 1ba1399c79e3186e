"""The moves [N, 4] that a learned explorer may choose among. The rules read the grid, and no true state."""

import numba
import numpy as np
from scipy import ndimage

from tactile_explorer.task.grid import CONTACT, FREE, STEPS, UNKNOWN, Probes

_NEAR = 3
"""A contact that the fits expect tells nothing new within so many cells of another."""


def open_moves(probes: Probes) -> np.ndarray:
    """The paper's rule: no pushing into a known contact while another move is open."""
    is_open = probes.neighbours()[1] != CONTACT
    return is_open | ~is_open.any(1, keepdims=True)


def productive_moves(probes: Probes) -> np.ndarray:
    """The moves that lead soonest to an unknown cell, so that the finger can never go round in circles.

    A finger that false readings have walled in may try any move.
    """
    return _towards_the_unknown(probes.grids, probes.fingers)


def moves_near_contacts(probes: Probes, reach_cells: int) -> np.ndarray:
    """`productive_moves` for a finger that must stay so near to a contact, and so cannot lose the part."""
    near = ndimage.maximum_filter(probes.grids, (1, 2 * reach_cells + 1, 2 * reach_cells + 1)) == CONTACT
    return _towards_the_unknown(np.where(near, probes.grids, np.uint8(CONTACT)), probes.fingers)


@numba.njit(cache=True)
def without_redundant_contacts(
    allowed: np.ndarray, grids: np.ndarray, fingers: np.ndarray, expected: np.ndarray
) -> np.ndarray:
    """`allowed`, less the moves that are `expected` [N, 4] to touch near a known contact, if another is left."""
    kept = allowed.copy()
    for n in range(len(grids)):
        for move in np.flatnonzero(expected[n]):
            i, j = fingers[n] + STEPS[move]
            around = grids[n, max(i - _NEAR, 0) : i + _NEAR + 1, max(j - _NEAR, 0) : j + _NEAR + 1]
            kept[n, move] &= not (around == CONTACT).any()
        if not kept[n].any():
            kept[n] = allowed[n]
    return kept


@numba.njit(cache=True)
def _towards_the_unknown(grids: np.ndarray, fingers: np.ndarray) -> np.ndarray:
    cells = grids.shape[1]
    allowed = np.zeros((len(grids), 4), np.bool_)
    distances = np.empty(4)
    queue, seen_by = np.empty((cells * cells, 3), np.int64), np.full((cells, cells), -1, np.int32)
    for n in range(len(grids)):
        grid, (row, column) = grids[n], fingers[n]
        for move in range(4):
            i, j = row + STEPS[move, 0], column + STEPS[move, 1]
            allowed[n, move] = 0 <= i < cells and 0 <= j < cells and grid[i, j] == UNKNOWN
        if allowed[n].any():
            continue
        for move in range(4):
            seen_by[row, column] = 4 * n + move
            distances[move] = _distance(
                grid, row + STEPS[move, 0], column + STEPS[move, 1], queue, seen_by, 4 * n + move
            )
        allowed[n] = distances == distances.min()
    return allowed


@numba.njit(cache=True)
def _distance(grid: np.ndarray, row: int, column: int, queue: np.ndarray, seen_by: np.ndarray, search: int) -> float:
    """The moves over free cells from (row, column) to the nearest unknown one, by breadth-first search."""
    cells = len(grid)
    if not (0 <= row < cells and 0 <= column < cells and grid[row, column] == FREE):
        return np.inf
    queue[0], seen_by[row, column] = (row, column, 0), search
    head, tail = 0, 1
    while head < tail:
        for move in range(4):
            i, j, distance = queue[head, 0] + STEPS[move, 0], queue[head, 1] + STEPS[move, 1], queue[head, 2] + 1
            if 0 <= i < cells and 0 <= j < cells and seen_by[i, j] != search and grid[i, j] != CONTACT:
                if grid[i, j] == UNKNOWN:
                    return distance
                queue[tail], seen_by[i, j] = (i, j, distance), search
                tail += 1
        head += 1
    return np.inf
