"""Counting the cells in which grids disagree with each pose.

Poses are stored one to a bit of a uint64, so one operation serves 64 of them. Their counters are bit-sliced: plane p
holds bit p of every pose's count. A reading is a token, 2 · cell + contact.
"""

import numba
import numpy as np

NEVER, ALWAYS = 0, 1
"""The rows that stand for a cell which none of a part's poses touches, or all do."""

_PLANES = 16
"""Enough to count every cell of the largest grid."""
_ONES, _ZERO = np.uint64(2**64 - 1), np.uint64(0)
_kernel = numba.njit(cache=True, _nrt=False)  # type: ignore[call-overload]
"""These functions allocate nothing. Without reference counting on their many array views, they run twice as fast."""


@numba.njit(cache=True, parallel=True)
def match(
    rows: np.ndarray, row_of: np.ndarray, tokens: np.ndarray, starts: np.ndarray, queries: np.ndarray, levels: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The fields of `Matches`, for the grids that `list_readings` gave as `tokens` and `starts`.

    `rows` [·, words] say which poses touch a cell, and `row_of` [parts, cells] which row that is.
    """
    (size, queried), parts, words = queries.shape, len(row_of), rows.shape[1]
    fewest, poses = np.empty((size, parts), np.float32), np.empty((size, parts, levels), np.float32)
    touching = np.zeros((size, parts, queried, levels), np.float32)
    # Part by part, so that the rows in use stay in the core's cache.
    for part in numba.prange(parts):
        planes, marks = np.empty((_PLANES, words), np.uint64), np.empty(words, np.uint64)
        listed = np.empty(row_of.shape[1] + 4, np.int64)
        for n in range(size):
            certain, used = _count(rows, row_of[part], tokens[starts[n] : starts[n + 1]], listed, planes, marks)
            least = _smallest(planes, used, marks)
            fewest[n, part] = certain + least
            for level in range(levels):
                poses[n, part, level] = _mark(planes, used, least + level, marks)
                _count_touching(rows, row_of[part], queries[n], marks, touching[n, part, :, level])
    return fewest, poses, touching


@_kernel
def _count(
    rows: np.ndarray, row_of: np.ndarray, tokens: np.ndarray, listed: np.ndarray, planes: np.ndarray, carry: np.ndarray
) -> tuple[int, int]:
    """Count each pose's disagreements into `planes`. Returns those that all poses share, and the planes in use."""
    certain, length, used = 0, 0, 2
    for token in tokens:
        row, contact = row_of[token >> 1], token & 1
        certain += row == (NEVER if contact else ALWAYS)
        listed[length] = 2 * row + contact
        length += row > ALWAYS
    listed[length : length + 4], planes[:used] = 2 * NEVER, 0
    ones, twos = planes[0], planes[1]
    # Carry-save addition of four rows at a time, which leaves only one carry for the higher planes.
    for i in range(0, length, 4):
        (a, flip_a), (b, flip_b) = _row(rows, listed[i]), _row(rows, listed[i + 1])
        (c, flip_c), (d, flip_d) = _row(rows, listed[i + 2]), _row(rows, listed[i + 3])
        for w in range(len(carry)):
            low, first = _add(ones[w], a[w] ^ flip_a, b[w] ^ flip_b)
            ones[w], second = _add(low, c[w] ^ flip_c, d[w] ^ flip_d)
            twos[w], carry[w] = _add(twos[w], first, second)
        if i + 4 >> used:
            planes[used], used = 0, used + 1
        for p in range(2, used):
            plane = planes[p]
            for w in range(len(carry)):
                plane[w], carry[w] = plane[w] ^ carry[w], plane[w] & carry[w]
    return certain, used


@_kernel
def _smallest(planes: np.ndarray, used: int, candidates: np.ndarray) -> int:
    """The least count, found from its highest bit down."""
    candidates[:], least = _ONES, 0
    for p in range(used - 1, -1, -1):
        plane, without = planes[p], _ZERO
        for w in range(len(candidates)):
            without |= candidates[w] & ~plane[w]
        if without:
            for w in range(len(candidates)):
                candidates[w] &= ~plane[w]
        else:
            least += 1 << p
    return least


@_kernel
def _mark(planes: np.ndarray, used: int, count: int, marks: np.ndarray) -> int:
    """Mark the poses with that count, and return how many they are."""
    marks[:] = _ZERO if count >> used else _ONES
    for p in range(used):
        plane, flip = planes[p], _ZERO if count >> p & 1 else _ONES
        for w in range(len(marks)):
            marks[w] &= plane[w] ^ flip
    return _count_both(marks, marks)


@_kernel
def _count_touching(
    rows: np.ndarray, row_of: np.ndarray, cells: np.ndarray, marks: np.ndarray, out: np.ndarray
) -> None:
    """How many marked poses touch each cell. Poses are in order of yaw, so the marks often fill only a short span."""
    first, end = 0, len(marks)
    while first < end and not marks[first]:
        first += 1
    while first < end and not marks[end - 1]:
        end -= 1
    for k in range(len(cells)):
        if row_of[cells[k]] != NEVER:
            out[k] = _count_both(rows[row_of[cells[k]]][first:end], marks[first:end])


@numba.njit(inline="always")
def _count_both(first: np.ndarray, second: np.ndarray) -> int:
    found = 0
    for w in range(len(first)):
        found += _popcount(first[w] & second[w])
    return found


@numba.njit(inline="always")
def _row(rows: np.ndarray, entry: int) -> tuple[np.ndarray, np.uint64]:
    """A row, and the word that turns it into the poses which disagree with the reading."""
    return rows[entry >> 1], _ONES if entry & 1 else _ZERO


@_kernel
def _add(a: np.uint64, b: np.uint64, c: np.uint64) -> tuple[np.uint64, np.uint64]:
    """A full adder on each bit: the sum and the carry."""
    return a ^ b ^ c, (a & b) | (c & (a ^ b))


@_kernel
def _popcount(word: np.uint64) -> int:
    """The compiler turns this well-known sequence into one instruction."""
    word -= (word >> np.uint64(1)) & np.uint64(0x5555555555555555)
    word = (word & np.uint64(0x3333333333333333)) + ((word >> np.uint64(2)) & np.uint64(0x3333333333333333))
    word = (word + (word >> np.uint64(4))) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return int(np.int64((word * np.uint64(0x0101010101010101)) >> np.uint64(56)))
