"""Comparing a grid with the contact maps of many poses of every part."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.extending import intrinsic
from scipy.special import ndtri
from scipy.stats import qmc

from common.hardware import require_memory, usable_cores
from tactile_explorer.config import TaskConfig
from tactile_explorer.contact import GeometricContacts, Scenes
from tactile_explorer.encoders import list_readings
from tactile_explorer.parts import Parts, radius_m

_NEVER, _ALWAYS, _SOMETIMES = 0, 1, 2
"""Whether a part's poses touch a cell."""
_BITS = 7
"""Of each pose's counter. The top one sticks, so counts of 64 and more are not told apart."""
_LARGEST_ERROR = 2.5
"""In standard deviations."""
_ONES = np.uint64(2**64 - 1)


class Matches(NamedTuple):
    """How well each part can explain each of N grids."""

    fewest: np.ndarray
    """[N, parts]: the cells that disagree with the part's best pose."""
    poses: np.ndarray
    """[N, parts, levels]: the poses at which that many cells disagree, one more, two more and so on."""
    touching: np.ndarray
    """[N, parts, K]: the share of those poses, weighted by their likelihood, that touch each queried cell."""


class PoseTable:
    """Poses are stored one to a bit, so that one instruction counts for hundreds of them.

    With `tolerance_m`, each pose also has errors of that standard deviation, in its place and in the finger's reach.
    """

    def __init__(self, parts: Parts, task: TaskConfig, poses: int, tolerance_m: float = 0.0) -> None:
        self._side, words = task.cells, -(-poses // 64)
        require_memory(8 * len(parts) * words * task.cells**2, "the table of poses", "lower --poses")
        contacts = GeometricContacts(parts, task, _LARGEST_ERROR * tolerance_m)
        # A low-discrepancy sequence leaves no gaps, as random draws would. In order of yaw, the poses that fit a grid
        # share a few words.
        spread = qmc.Halton(6, scramble=False).random(64 * words)
        spread = spread[spread[:, 0].argsort()]
        turns = spread[:, 0].copy()
        if task.num_orientations > 0:
            turns = np.floor(turns * task.num_orientations) / task.num_orientations
        errors_m = tolerance_m * ndtri(spread[:, 3:]).clip(-_LARGEST_ERROR, _LARGEST_ERROR)
        shifts_m, extra_reach_m = (2 * spread[:, 1:3] - 1) * task.shift_m + errors_m[:, 1:], errors_m[:, 0].copy()
        margin_m = task.reach_m + extra_reach_m.max() + np.linalg.norm(shifts_m, axis=1).max() + task.cell_m
        cells = np.indices((task.cells, task.cells)).reshape(2, -1).T
        distances_m = np.linalg.norm(cells * task.cell_m - task.workspace_m / 2, axis=1)
        # The last row stays empty, as padding.
        self._bits = np.zeros((len(parts), len(cells) + 1, words), np.uint64)

        def fill(part: int) -> None:
            near = np.flatnonzero(distances_m <= radius_m(parts.outlines[part]) + margin_m)
            scenes = Scenes(np.full(len(turns), part), 2 * np.pi * turns, task.workspace_m / 2 + shifts_m)
            for start in range(0, words, 32):
                rows = slice(64 * start, 64 * (start + 32))
                touches = contacts.touches(scenes[rows], cells[None, near], extra_reach_m[rows])
                self._bits[part, near, start : start + 32] = _pack(touches)

        with ThreadPoolExecutor(usable_cores()) as threads:
            list(threads.map(fill, range(len(parts))))
        self._kinds = np.where(self._bits.any(2), np.where((~self._bits).any(2), _SOMETIMES, _ALWAYS), _NEVER).astype(
            np.uint8
        )

    def match(self, grids: np.ndarray, levels: int, odds: float, cells: np.ndarray | None = None) -> Matches:
        """Each further disagreement multiplies a pose's likelihood by `odds`. `cells` [N, K, 2] are the queries."""
        cells = np.zeros((len(grids), 0, 2), np.int64) if cells is None else cells.clip(0, self._side - 1)
        tokens, starts = list_readings(np.ascontiguousarray(grids).reshape(len(grids), -1))
        queries = cells[..., 0] * self._side + cells[..., 1]
        return Matches(*_match(self._bits, self._kinds, tokens, starts, queries, odds ** np.arange(levels)))

    def imagine(self, grids: np.ndarray, levels: int, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The `fewest` and `poses` that `match` would give after reading each unknown cell of `cells` [N, K, 2].

        Both begin with the axes [free or contact, N, K]. It costs one match and not 2K.
        """
        tokens, starts = list_readings(np.ascontiguousarray(grids).reshape(len(grids), -1))
        queries = cells[..., 0] * self._side + cells[..., 1]
        fewest, poses, touching = _split(self._bits, self._kinds, tokens, starts, queries, levels + 1)
        # The poses that agree with the reading keep their level, and the others go one up.
        agreeing = np.stack([poses[:, None] - touching, touching])
        counts = agreeing.copy()
        counts[..., 1:] += agreeing[::-1, ..., :-1]
        none_left = counts[..., :1] == 0
        return fewest[:, None] + none_left[..., 0], np.where(none_left, counts[..., 1:], counts[..., :-1])


@numba.njit(cache=True, nogil=True)
def _pack(touches: np.ndarray) -> np.ndarray:
    """[poses, cells] bool as [cells, poses / 64] words."""
    words = np.zeros((len(touches) // 64, touches.shape[1]), np.uint64)
    for pose in range(len(touches)):
        row, bit = words[pose // 64], np.uint64(pose % 64)
        for cell in range(touches.shape[1]):
            row[cell] |= np.uint64(touches[pose, cell]) << bit
    return words.T


@numba.njit(cache=True, parallel=True)
def _match(
    bits: np.ndarray,
    kinds: np.ndarray,
    tokens: np.ndarray,
    starts: np.ndarray,
    queries: np.ndarray,
    weights: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    grids, (parts, cells, words) = len(queries), bits.shape
    fewest = np.empty((grids, parts), np.float32)
    poses = np.empty((grids, parts, len(weights)), np.float32)
    touching = np.empty((grids, parts, queries.shape[1]), np.float32)
    # Part by part, so that the rows in use stay in the core's own cache.
    for part in numba.prange(parts):
        counters, chosen = np.empty((_BITS, words), np.uint64), np.empty(words, np.uint64)
        varying, sums = np.empty(cells + 4, np.int32), np.empty(queries.shape[1])
        for n in range(grids):
            certain = _count(bits[part], kinds[part], tokens[starts[n] : starts[n + 1]], varying, counters)
            smallest, total = _smallest(counters, chosen), 0.0
            fewest[n, part], sums[:] = certain + smallest, 0.0
            for level in range(len(weights)):
                found = _choose(counters, smallest + level, chosen)
                poses[n, part, level] = found
                # A level that weighs this little beside the better ones cannot change the shares.
                if len(sums) and weights[level] * found > 0.01 * total:
                    total += weights[level] * found
                    _add_touching(bits[part], queries[n], chosen, weights[level], sums)
            for k in range(len(sums)):
                touching[n, part, k] = sums[k] / total
    return fewest, poses, touching


@numba.njit(cache=True, parallel=True)
def _split(
    bits: np.ndarray, kinds: np.ndarray, tokens: np.ndarray, starts: np.ndarray, queries: np.ndarray, levels: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As `_match`, but with the count [N, K, parts, levels] of each level's poses that touch each queried cell."""
    grids, (parts, cells, words) = len(queries), bits.shape
    fewest, poses = np.empty((grids, parts), np.float32), np.empty((grids, parts, levels), np.float32)
    touching = np.zeros((grids, queries.shape[1], parts, levels), np.float32)
    for part in numba.prange(parts):
        counters, chosen = np.empty((_BITS, words), np.uint64), np.empty(words, np.uint64)
        varying = np.empty(cells + 4, np.int32)
        for n in range(grids):
            certain = _count(bits[part], kinds[part], tokens[starts[n] : starts[n + 1]], varying, counters)
            smallest = _smallest(counters, chosen)
            fewest[n, part] = certain + smallest
            for level in range(levels):
                poses[n, part, level] = _choose(counters, smallest + level, chosen)
                if poses[n, part, level]:
                    _add_touching(bits[part], queries[n], chosen, 1.0, touching[n, :, part, level])
    return fewest, poses, touching


@numba.njit(cache=True)
def _count(rows: np.ndarray, kinds: np.ndarray, tokens: np.ndarray, varying: np.ndarray, counters: np.ndarray) -> int:
    """Count each pose's disagreements into `counters`, one array a bit. Returns those that all poses have, apart."""
    certain = length = 0
    for token in tokens:
        if kinds[token >> 1] == _SOMETIMES:
            varying[length] = token
            length += 1
        else:
            certain += kinds[token >> 1] != token & 1
    varying[length : length + 4] = 2 * (len(rows) - 1)
    counters[:] = 0
    for first in range(0, length, 4):
        a, b, c, d = varying[first], varying[first + 1], varying[first + 2], varying[first + 3]
        flips = (_spread(a & 1), _spread(b & 1), _spread(c & 1), _spread(d & 1))
        _add_four(rows[a >> 1], rows[b >> 1], rows[c >> 1], rows[d >> 1], flips, counters)
    return certain


@numba.njit(cache=True)
def _add_four(a: np.ndarray, b: np.ndarray, c: np.ndarray, d: np.ndarray, flips: Any, counters: np.ndarray) -> None:
    """Carry-save addition of four rows at once, which goes through the counters a quarter as often."""
    ones, twos, fours = counters[0], counters[1], np.empty(len(a), np.uint64)
    for w in range(len(a)):
        low, first_carry = _full_add(ones[w], a[w] ^ flips[0], b[w] ^ flips[1])
        ones[w], second_carry = _full_add(low, c[w] ^ flips[2], d[w] ^ flips[3])
        twos[w], fours[w] = _full_add(twos[w], first_carry, second_carry)
    p2, p3, p4, p5, top = counters[2], counters[3], counters[4], counters[5], counters[6]
    for w in range(len(a)):
        carry = fours[w]
        p2[w], carry = p2[w] ^ carry, p2[w] & carry
        p3[w], carry = p3[w] ^ carry, p3[w] & carry
        p4[w], carry = p4[w] ^ carry, p4[w] & carry
        p5[w], carry = p5[w] ^ carry, p5[w] & carry
        top[w] |= carry


@numba.njit(cache=True, inline="always")
def _full_add(a: Any, b: Any, c: Any) -> tuple[Any, Any]:
    return a ^ b ^ c, (a & b) | (c & (a ^ b))


@numba.njit(cache=True, inline="always")
def _spread(bit: int) -> Any:
    return _ONES if bit else np.uint64(0)


@numba.njit(cache=True)
def _smallest(counters: np.ndarray, candidates: np.ndarray) -> int:
    candidates[:], smallest = _ONES, 0
    for bit in range(_BITS - 1, -1, -1):
        plane, without = counters[bit], np.uint64(0)
        for w in range(len(plane)):
            without |= candidates[w] & ~plane[w]
        if without:
            for w in range(len(plane)):
                candidates[w] &= ~plane[w]
        else:
            smallest += 1 << bit
    return smallest


@numba.njit(cache=True)
def _choose(counters: np.ndarray, count: int, chosen: np.ndarray) -> int:
    """Mark the poses whose counter is `count`, and return how many there are."""
    found = 0
    for w in range(len(chosen)):
        differs = _spread(count >> _BITS)
        for bit in range(_BITS):
            differs |= counters[bit, w] ^ _spread(count >> bit & 1)
        chosen[w] = ~differs
        found += _count_bits(~differs)
    return found


@numba.njit(cache=True)
def _add_touching(rows: np.ndarray, cells: np.ndarray, chosen: np.ndarray, weight: float, sums: np.ndarray) -> None:
    first, last = 0, len(chosen)
    while chosen[first] == 0:
        first += 1
    while chosen[last - 1] == 0:
        last -= 1
    marked = chosen[first:last]
    for k in range(len(cells)):
        row, common = rows[cells[k], first:last], 0
        for w in range(len(marked)):
            common += _count_bits(row[w] & marked[w])
        sums[k] += weight * common


def _popcount(typing_context: Any, word: Any) -> Any:
    return numba.int64(numba.uint64), lambda context, builder, signature, args: builder.ctpop(args[0])


_count_bits: Any = intrinsic(_popcount)
"""The processor's own instruction, which numba does not offer."""
