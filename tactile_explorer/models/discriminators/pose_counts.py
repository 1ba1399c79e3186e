"""Counting the cells in which grids disagree with each pose.

Poses are stored one to a bit, in blocks of 512 with nearly the same yaw. On most cells a block's poses all agree. Those
cells are counted once for the whole block, and they alone show that many blocks cannot hold one of the best poses.
"""

from typing import NamedTuple

import numba
import numpy as np

from tactile_explorer.models.discriminators.bit_blocks import (
    WORDS,
    aligned,
    bit_length,
    count,
    filled,
    has_any,
    load,
    store,
    sum_words,
)

_NEVER, _ALWAYS, _MIXED = 0, 1, 2
"""Whether a block's poses touch a cell. The first two are also the rows that all such blocks share."""
_PLANES = 16
"""Bits of a pose's counter, enough for every cell of the largest grid."""


class ContactMaps(NamedTuple):
    """A reading is a token, 2 · cell + contact."""

    rows: np.ndarray
    """[·, WORDS] uint64: which poses of a block touch a cell."""
    row_of: np.ndarray
    """[parts, cells, blocks] int32: the row of each."""
    verdicts: np.ndarray
    """[parts, ·, WORDS] uint64: for each token, rows of int16 pairs. A block's pair says whether all its poses disagree
    with the token, and whether only some do."""
    used: np.ndarray
    """[blocks, WORDS] uint64: the bits that stand for a pose; the last block need not be full."""


class SparseMap(NamedTuple):
    """The compressed contact maps of one part."""

    kinds: np.ndarray
    """[cells, blocks] uint8."""
    rows: np.ndarray
    """Of the mixed blocks, in order."""


def compress(bits: np.ndarray) -> SparseMap:
    """`bits` [cells, words] uint64 says which poses touch each cell."""
    blocks = np.pad(bits, ((0, 0), (0, -bits.shape[1] % WORDS)), "edge").reshape(len(bits), -1, WORDS)
    kinds = np.where(blocks.any(2), np.where((~blocks).any(2), _MIXED, _ALWAYS), _NEVER).astype(np.uint8)
    return SparseMap(kinds, blocks[kinds == _MIXED])


def join(maps: list[SparseMap], words: int) -> ContactMaps:
    kinds = np.stack([own.kinds for own in maps])
    parts, cells, blocks = kinds.shape
    row_of, mixed = kinds.astype(np.int32), kinds == _MIXED
    rows = aligned(2 + mixed.sum())
    rows[_ALWAYS] = ~rows[_NEVER]
    np.concatenate([own.rows for own in maps], out=rows[2:])
    row_of[mixed] = np.arange(2, len(rows))
    verdicts = aligned(parts, cells * 2 * -(-blocks // (2 * WORDS)))
    pairs = verdicts.view(np.int16).reshape(parts, cells, 2, -1, 2)[:, :, :, :blocks]
    pairs[:, :, 0, :, 0], pairs[:, :, 1, :, 0], pairs[..., 1] = kinds == _ALWAYS, kinds == _NEVER, mixed[:, :, None]
    used = aligned(blocks)
    used.reshape(-1)[:words] = ~np.uint64(0)
    return ContactMaps(rows, row_of, verdicts, used)


class Grids(NamedTuple):
    tokens: np.ndarray
    starts: np.ndarray
    """As `list_readings` gives them."""
    queries: np.ndarray
    """[N, K]: cells."""


class _Tally(NamedTuple):
    """The working memory for one grid and one part."""

    totals: np.ndarray
    """[·, WORDS] uint64: the sum of the tokens' verdicts."""
    bounds: np.ndarray
    """[·, 2] int16: the same memory. For each block, the tokens that all its poses disagree with, and that some do."""
    counters: np.ndarray
    """[blocks · _PLANES, WORDS] uint64: how many of the latter each pose disagrees with, one row a bit."""
    listed: np.ndarray
    live: np.ndarray
    """The blocks that may hold one of the best poses."""
    chosen: np.ndarray
    """[·, WORDS] uint64: the poses of one level."""
    owners: np.ndarray
    """The block of each row of `chosen`."""


@numba.njit(cache=True, parallel=True)
def match(maps: ContactMaps, grids: Grids, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The fields of `Matches`. `weights` are the likelihood of a pose of each level."""
    (size, queries), parts = grids.queries.shape, len(maps.row_of)
    fewest, poses = np.empty((size, parts), np.float32), np.empty((size, parts, len(weights)), np.float32)
    touching = np.empty((size, parts, queries), np.float32)
    # Part by part, so that the rows in use stay in the core's own cache.
    for part in numba.prange(parts):
        _match_part(maps, part, grids, weights, fewest[:, part], poses[:, part], touching[:, part])
    return fewest, poses, touching


@numba.njit(cache=True, parallel=True)
def split(maps: ContactMaps, grids: Grids, levels: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As `match`, but with the count [N, K, parts, levels] of each level's poses that touch each queried cell."""
    (size, queries), parts = grids.queries.shape, len(maps.row_of)
    fewest, poses = np.empty((size, parts), np.float32), np.empty((size, parts, levels), np.float32)
    touching = np.empty((size, queries, parts, levels), np.float32)
    for part in numba.prange(parts):
        _split_part(maps, part, grids, fewest[:, part], poses[:, part], touching[:, :, part])
    return fewest, poses, touching


# Not inlined: in a parallel loop, numba drops writes to the arrays of a tuple as dead code.
@numba.njit(cache=True)
def _match_part(
    maps: ContactMaps,
    part: int,
    grids: Grids,
    weights: np.ndarray,
    fewest: np.ndarray,
    poses: np.ndarray,
    touching: np.ndarray,
) -> None:
    rows, row_of, verdicts, used = maps.rows, maps.row_of[part], maps.verdicts[part], maps.used
    tally, sums, (tokens, starts, queries) = _tally(maps), np.empty(touching.shape[1]), grids
    for n in range(len(fewest)):
        best, live = _count(rows, row_of, verdicts, used, tokens[starts[n] : starts[n + 1]], len(weights), tally)
        fewest[n], total = best, 0.0
        sums[:] = 0
        for level in range(len(weights)):
            found, length = _choose(used, tally, live, best + level)
            poses[n, level] = found
            # A level that weighs this little beside the better ones cannot change the shares.
            if weights[level] * found > 0.01 * total:
                total += weights[level] * found
                for k in range(len(sums)):
                    sums[k] += weights[level] * _touching(rows, row_of, queries[n, k], tally, length)
        for k in range(len(sums)):
            touching[n, k] = sums[k] / total


@numba.njit(cache=True)
def _split_part(
    maps: ContactMaps, part: int, grids: Grids, fewest: np.ndarray, poses: np.ndarray, touching: np.ndarray
) -> None:
    rows, row_of, verdicts, used = maps.rows, maps.row_of[part], maps.verdicts[part], maps.used
    tally, levels, (tokens, starts, queries) = _tally(maps), poses.shape[1], grids
    for n in range(len(fewest)):
        best, live = _count(rows, row_of, verdicts, used, tokens[starts[n] : starts[n + 1]], levels, tally)
        fewest[n] = best
        for level in range(levels):
            poses[n, level], length = _choose(used, tally, live, best + level)
            for k in range(queries.shape[1]):
                touching[n, k, level] = _touching(rows, row_of, queries[n, k], tally, length)


@numba.njit(cache=True)
def _tally(maps: ContactMaps) -> _Tally:
    _, cells, blocks = maps.row_of.shape
    totals = np.empty((maps.verdicts.shape[1] // (2 * cells), WORDS), np.uint64)
    return _Tally(
        totals,
        totals.view(np.int16).reshape(-1, 2),
        np.empty((blocks * _PLANES, WORDS), np.uint64),
        np.empty(cells + 1, np.int32),
        np.empty(blocks, np.int32),
        np.empty((blocks, WORDS), np.uint64),
        np.empty(blocks, np.int32),
    )


@numba.njit(cache=True, inline="always")
def _count(
    rows: np.ndarray,
    row_of: np.ndarray,
    verdicts: np.ndarray,
    used: np.ndarray,
    tokens: np.ndarray,
    levels: int,
    tally: _Tally,
) -> tuple[int, int]:
    """Returns the fewest disagreements of any pose, and the length of `tally.live`."""
    for row in range(len(tally.totals)):
        total = filled(False)
        for token in tokens:
            total += load(verdicts, token * len(tally.totals) + row)
        store(tally.totals, row, total)
    blocks, first, best, live = len(used), 0, len(tokens), 0
    for block in range(blocks):
        best = min(best, tally.bounds[block, 0] + tally.bounds[block, 1])
        if tally.bounds[block, 0] < tally.bounds[first, 0]:
            first = block
    # The most promising block comes first, so that it rules others out.
    for step in range(first, first + blocks):
        block = step - blocks * (step >= blocks)
        certain, mixed = tally.bounds[block, 0], tally.bounds[block, 1]
        if certain < best + levels:
            tally.live[live] = block
            live += 1
            if mixed:
                _count_block(rows, row_of, tokens, block, tally)
                if certain < best:
                    best = min(best, certain + _smallest(used, tally.counters, block, bit_length(mixed)))
    return best, live


@numba.njit(cache=True, inline="always")
def _count_block(rows: np.ndarray, row_of: np.ndarray, tokens: np.ndarray, block: int, tally: _Tally) -> None:
    """Carry-save addition of two rows at once. Unsigned indices spare numba its check for negative ones."""
    listed, counters, length = tally.listed, tally.counters, 0
    for token in tokens:
        row = row_of[np.uint64(token >> 1), np.uint64(block)]
        listed[np.uint64(length)] = 2 * row + (token & 1)
        length += row > _ALWAYS
    listed[length] = 2 * _NEVER
    first, ones = block * _PLANES, filled(False)
    higher = range(first + 1, first + bit_length(length))
    for plane in higher:
        store(counters, plane, filled(False))
    for i in range(0, length, 2):
        s, t = listed[np.uint64(i)], listed[np.uint64(i + 1)]
        x, y = load(rows, s >> 1) ^ filled(s & 1), load(rows, t >> 1) ^ filled(t & 1)
        ones, carry = ones ^ x ^ y, (x & y) | (ones & (x ^ y))
        for plane in higher:
            bits = load(counters, plane)
            store(counters, plane, bits ^ carry)
            carry = carry & bits
    store(counters, first, ones)


@numba.njit(cache=True, inline="always")
def _smallest(used: np.ndarray, counters: np.ndarray, block: int, planes: int) -> int:
    candidates, smallest = load(used, block), 0
    for plane in range(planes - 1, -1, -1):
        without = candidates & ~load(counters, block * _PLANES + plane)
        none = not has_any(without)
        candidates = without | (candidates & filled(none))
        smallest += none << plane
    return smallest


@numba.njit(cache=True, inline="always")
def _choose(used: np.ndarray, tally: _Tally, live: int, wanted: int) -> tuple[int, int]:
    """Mark the poses with `wanted` disagreements. Returns how many there are, and the length of `tally.chosen`."""
    found, length = filled(False), 0
    for i in range(live):
        block = tally.live[i]
        rest, mixed = wanted - tally.bounds[block, 0], tally.bounds[block, 1]
        if 0 <= rest <= mixed:
            marked = load(used, block)
            for plane in range(bit_length(mixed)):
                marked = marked & (load(tally.counters, block * _PLANES + plane) ^ filled(not rest >> plane & 1))
            store(tally.chosen, length, marked)
            tally.owners[np.uint64(length)] = block
            found += count(marked)
            length += has_any(marked)
    return sum_words(found), length


@numba.njit(cache=True, inline="always")
def _touching(rows: np.ndarray, row_of: np.ndarray, cell: int, tally: _Tally, length: int) -> int:
    """How many of the chosen poses touch `cell`."""
    found = filled(False)
    for i in range(length):
        found += count(load(rows, row_of[np.uint64(cell), np.uint64(tally.owners[i])]) & load(tally.chosen, i))
    return sum_words(found)
