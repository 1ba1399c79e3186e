"""The posterior over sampled (part, pose) pairs. It needs no training."""

from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic
from scipy.special import entr
from scipy.stats import qmc

from common.hardware import require_memory
from tactile_explorer.contact import Contacts, Scenes
from tactile_explorer.discriminators.base import Discriminator
from tactile_explorer.grid import CONTACT, UNKNOWN

_COUNTER_BITS = 8
_NEGLIGIBLE = 1e-7
"""Poses that are this much less likely than the best are left out of the sums."""


class Bayes(Discriminator):
    """Each cell of a grid disagrees with the true pose's contact map with probability `error_rate`.

    A pose's likelihood then depends only on its count of disagreeing cells. Poses are stored one to a bit, so that a
    machine word counts for 64 of them at once.
    """

    def __init__(self, contacts: Contacts, poses: int, error_rate: float) -> None:
        task, classes = contacts.task, len(contacts.parts)
        self._error_rate, words = error_rate, -(-poses // 64)
        require_memory(task.cells**2 * classes * words * 8, "the bayes discriminator", "lower --bayes-poses")
        # A low-discrepancy sequence leaves no gaps between poses, as random draws would.
        spread = qmc.Halton(3, scramble=False).random(64 * words)
        turns = spread[:, 0]
        if task.num_orientations > 0:
            turns = np.floor(turns * task.num_orientations) / task.num_orientations
        centres_m = task.workspace_m / 2 + (2 * spread[:, 1:] - 1) * task.shift_m
        self._touches = np.empty((task.cells**2, classes, words), np.uint64)
        for part in range(classes):
            scenes = Scenes(np.full(len(turns), part), 2 * np.pi * turns, centres_m)
            for start in range(0, words, 32):
                maps = contacts.maps(scenes[64 * start : 64 * (start + 32)])
                self._touches[:, part, start : start + 32] = _pack(maps.reshape(len(maps), -1))
        self._telling = self._touches.any((1, 2)) & (~self._touches).any((1, 2))

    def probabilities(self, grids: np.ndarray, scenes: Scenes | None = None) -> np.ndarray:
        masses = self._masses(grids, np.zeros((len(grids), 0), np.int64))[:, 0]
        return masses / masses.sum(1, keepdims=True)

    def expected_entropies(
        self, grids: np.ndarray, cells: np.ndarray, wanted: np.ndarray, scenes: Scenes | None = None
    ) -> np.ndarray:
        """Contact and free count at their true odds."""
        masses = self._masses(grids, cells[..., 0] * grids.shape[2] + cells[..., 1])
        masses /= masses[:, :1].sum(2, keepdims=True)
        everything, touching = masses[:, :1], masses[:, 1:]
        reads_contact = touching * (1 - self._error_rate) + (everything - touching) * self._error_rate
        outcomes = np.stack([reads_contact, everything - reads_contact])
        return (entr(outcomes).sum(3) - entr(outcomes.sum(3))).sum(0)

    def _masses(self, grids: np.ndarray, queries: np.ndarray) -> np.ndarray:
        odds = self._error_rate / (1 - self._error_rate)
        return _weigh(self._touches, self._telling, np.ascontiguousarray(grids).reshape(len(grids), -1), queries, odds)


@numba.njit(cache=True)
def _pack(maps: np.ndarray) -> np.ndarray:
    """[poses, cells] bool as [cells, poses / 64] words."""
    words = np.zeros((len(maps) // 64, maps.shape[1]), np.uint64)
    for pose in range(len(maps)):
        row, bit = words[pose // 64], np.uint64(pose % 64)
        for cell in range(maps.shape[1]):
            row[cell] |= np.uint64(maps[pose, cell]) << bit
    return words.T


@intrinsic
def _count_bits(typing_context: Any, word: Any) -> Any:
    return numba.int64(numba.uint64), lambda context, builder, signature, args: builder.ctpop(args[0])


@numba.njit(cache=True, parallel=True)
def _weigh(touches: np.ndarray, telling: np.ndarray, grids: np.ndarray, queries: np.ndarray, odds: float) -> np.ndarray:
    """[N, 1 + K, classes]: each class's likelihood, then the part of it from poses that touch each queried cell."""
    cells, classes, words = touches.shape
    rows = touches.reshape(cells, classes * words)
    masses = np.zeros((len(grids), 1 + queries.shape[1], classes))
    for n in numba.prange(len(grids)):
        counts = _count_disagreements(rows, telling, grids[n])
        fewest = _smallest(counts)
        for count in range(fewest, 2**_COUNTER_BITS):
            weight = odds ** (count - fewest)
            if weight < _NEGLIGIBLE:
                break
            poses = _equal_to(counts, count).reshape(classes, words)
            for part in range(classes):
                masses[n, 0, part] += weight * _count_common(poses[part], poses[part])
                for k in range(queries.shape[1]):
                    masses[n, 1 + k, part] += weight * _count_common(poses[part], touches[queries[n, k], part])
    return masses


@numba.njit(cache=True)
def _count_disagreements(rows: np.ndarray, telling: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """A binary counter for each pose, with one array of words for each of its bits. The top bit sticks."""
    counts = np.zeros((_COUNTER_BITS, rows.shape[1]), np.uint64)
    carry = np.empty(rows.shape[1], np.uint64)
    added = 0
    for cell in range(len(grid)):
        if grid[cell] == UNKNOWN or not telling[cell]:
            continue
        added += 1
        row, flip = rows[cell], ~np.uint64(0) if grid[cell] == CONTACT else np.uint64(0)
        for w in range(len(carry)):
            carry[w] = row[w] ^ flip
        for bit in range(_COUNTER_BITS):
            if added >> bit == 0:
                break
            plane, sticks = counts[bit], ~np.uint64(0) if bit == _COUNTER_BITS - 1 else np.uint64(0)
            for w in range(len(carry)):
                both = plane[w] & carry[w]
                plane[w] = (plane[w] ^ carry[w]) | (both & sticks)
                carry[w] = both
    return counts


@numba.njit(cache=True)
def _smallest(counts: np.ndarray) -> int:
    candidates, smallest = np.full(counts.shape[1], ~np.uint64(0)), 0
    for bit in range(_COUNTER_BITS - 1, -1, -1):
        without = candidates & ~counts[bit]
        if without.any():
            candidates = without
        else:
            smallest += 1 << bit
    return smallest


@numba.njit(cache=True)
def _equal_to(counts: np.ndarray, value: int) -> np.ndarray:
    poses = np.full(counts.shape[1], ~np.uint64(0))
    for bit in range(_COUNTER_BITS):
        plane, flip = counts[bit], np.uint64(0) if value >> bit & 1 else ~np.uint64(0)
        for w in range(len(poses)):
            poses[w] &= plane[w] ^ flip
    return poses


@numba.njit(cache=True)
def _count_common(first: np.ndarray, second: np.ndarray) -> int:
    total = 0
    for w in range(len(first)):
        total += _count_bits(first[w] & second[w])
    return total
