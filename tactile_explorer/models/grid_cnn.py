"""The paper's convolutional network, computed only where the finger has been."""

from typing import Any, NamedTuple

import numba
import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor, nn
from torch.nn import functional

from common.model import channels_last
from tactile_explorer.models.encoders import list_readings
from tactile_explorer.task.grid import UNKNOWN

_WINDOW = 6
_HASH = np.random.default_rng(0).integers(2**63, size=(_WINDOW, _WINDOW)) | 1
"""Patches are told apart by their dot product with this, modulo 2⁶⁴."""
_BATCH_STEP = 256
"""Convolutions are compiled for each batch size, so batches are padded to a multiple of this."""


class Windows(NamedTuple):
    """The N windows that hold a reading, in the order of their grids."""

    rows: np.ndarray
    """[N]: each window's grid."""
    places: np.ndarray
    """[N]: its index in the flattened pooled map."""
    kinds: np.ndarray
    """[N]: its index in `patterns`."""
    patterns: np.ndarray
    """[K, 6, 6]: the distinct windows, and last a blank one."""


class GridCNN(nn.Module):
    """Two 3 × 3 convolutions, a 2 × 2 max pool and a linear layer, from uint8 grids [B, cells, cells] to 128 features.

    Each pooled output depends on one window of 6 × 6 cells. Most windows are blank, and the others repeat a few
    patterns, so the convolutions run once on each pattern. The result and its gradient are those of the whole grid.
    """

    size = 128

    def __init__(self, cells: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.convolutions = channels_last(nn.Sequential(nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3)))
        # A blank window starts with no output. Otherwise each of Adam's steps moves a hidden unit by the sum over
        # hundreds of blank windows, which switches many units off for good.
        nn.init.constant_(self.convolutions.get_parameter("0.bias"), -0.02)
        nn.init.constant_(self.convolutions.get_parameter("2.bias"), -0.05)
        self.dropout, self._places = nn.Dropout(dropout), ((cells - 4) // 2) ** 2
        self.linear = nn.Linear(64 * self._places, self.size)

    def forward(self, grids: Tensor) -> Tensor:
        windows = find_windows(grids.cpu().reshape(-1, *grids.shape[-2:]).contiguous().numpy())
        pooled = self._pool(windows.patterns)
        # Dropout makes the blank windows differ too, and a GPU is quicker at one large product than at many small ones.
        whole = pooled.is_cuda or (self.training and self.dropout.p > 0)
        return (self._whole_product if whole else self._sparse_product)(pooled, windows, len(grids)).relu()

    def _pool(self, windows: np.ndarray) -> Tensor:
        """[K, 64]: each window's pooled output, which is the maximum over its four patches of 5 × 5 cells."""
        patches = sliding_window_view(windows, (5, 5), (1, 2)).reshape(-1, 5, 5)
        _, first, kinds = np.unique(np.tensordot(patches, _HASH[:5, :5]), return_index=True, return_inverse=True)
        # With unknown cells at 0, the few readings are not drowned by a constant background.
        images = (self._tensor(patches[first]).float() - UNKNOWN) / 128
        outputs = self.convolutions(functional.pad(images, (0, 0, 0, 0, 0, -len(first) % _BATCH_STEP))[:, None])
        return functional.embedding_bag(self._tensor(kinds).view(-1, 4), outputs.flatten(1).float(), mode="max").relu()

    def _whole_product(self, pooled: Tensor, windows: Windows, count: int) -> Tensor:
        rows, places, kinds = map(self._tensor, windows[:3])
        maps = pooled[-1].repeat(count, self._places, 1).index_put_((rows, places), pooled[kinds])
        return self.linear(self.dropout(maps.flatten(1)))

    def _sparse_product(self, pooled: Tensor, windows: Windows, count: int) -> Tensor:
        """The linear layer's output for a blank grid, plus one term for each window that differs from a blank."""
        pairs, terms = np.unique(windows.places * len(pooled) + windows.kinds, return_inverse=True)
        places, kinds = np.divmod(pairs, len(pooled))
        differences = (pooled - pooled[-1]).index_select(0, self._tensor(kinds))
        with torch.autocast("cpu", enabled=False):
            blank, changes = _ProductByPlace.apply(self.linear.weight, pooled[-1], differences, places)
        starts = self._tensor(np.searchsorted(windows.rows, np.arange(count)))
        return self.linear.bias + blank + functional.embedding_bag(self._tensor(terms), changes, starts, mode="sum")

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.linear.weight.device)


class _ProductByPlace(torch.autograd.Function):
    """Multiplies `blank` [C] by every place's block of `weight` [outputs, places · C] and sums the products, and
    multiplies each of `inputs` [T, C] by the block of its own place. `places` [T] is sorted.

    Autograd would make a whole gradient of `weight` for each block.
    """

    @staticmethod
    def forward(ctx: Any, weight: Tensor, blank: Tensor, inputs: Tensor, places: np.ndarray) -> tuple[Tensor, Tensor]:
        blocks, outputs = weight.unflatten(1, (-1, len(blank))), inputs.new_empty(len(inputs), len(weight))
        ctx.places, ctx.sizes = (column.tolist() for column in np.unique(places, return_counts=True))
        for place, part, out in zip(ctx.places, inputs.split(ctx.sizes), outputs.split(ctx.sizes), strict=True):
            torch.mm(part, blocks[:, place].T, out=out)
        total = blocks.sum(1)
        ctx.save_for_backward(blocks, total, blank, inputs)
        return total @ blank, outputs

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        (blocks, total, blank, inputs), (of_sum, of_outputs) = ctx.saved_tensors, gradients
        of_blocks = torch.outer(of_sum, blank)[:, None].expand_as(blocks).clone()
        of_inputs = torch.empty_like(inputs)
        parts = (tensor.split(ctx.sizes) for tensor in (inputs, of_outputs, of_inputs))
        for place, part, of_output, of_input in zip(ctx.places, *parts, strict=True):
            of_blocks[:, place].addmm_(of_output.T, part)
            torch.mm(of_output, blocks[:, place], out=of_input)
        return of_blocks.flatten(1), of_sum @ total, of_inputs, None


def find_windows(grids: np.ndarray) -> Windows:
    side = (grids.shape[1] - 4) // 2
    rows, places, hashes = _hash_windows(grids, *list_readings(grids.reshape(len(grids), -1)), side)
    distinct, kinds = np.unique(hashes, return_inverse=True)
    example = np.empty(len(distinct), np.int64)
    example[kinds] = np.arange(len(kinds))
    i, j = np.divmod(places[example], side)
    patterns = sliding_window_view(grids, (_WINDOW, _WINDOW), (1, 2))[rows[example], 2 * i, 2 * j]
    return Windows(rows, places, kinds, np.concatenate([patterns, np.full((1, _WINDOW, _WINDOW), UNKNOWN, np.uint8)]))


@numba.njit(cache=True)
def _hash_windows(grids: np.ndarray, tokens: np.ndarray, starts: np.ndarray, side: int) -> np.ndarray:
    """[3, N]: the grid, the place and the hash of each window that holds one of the readings."""
    found, hashes, count = np.empty((3, 9 * len(tokens)), np.int64), np.zeros(side * side, np.int64), 0
    for n in range(len(grids)):
        for token in tokens[starts[n] : starts[n + 1]]:
            row, column = divmod(token // 2, grids.shape[2])
            value = np.int64(grids[n, row, column]) - UNKNOWN
            for i in range(max(row // 2 - 2, 0), min(row // 2 + 1, side)):
                for j in range(max(column // 2 - 2, 0), min(column // 2 + 1, side)):
                    hashes[i * side + j] += value * _HASH[row - 2 * i, column - 2 * j]
        for place in range(len(hashes)):
            if hashes[place]:
                found[0, count], found[1, count], found[2, count] = n, place, hashes[place]
                hashes[place] = 0
                count += 1
    return found[:, :count]
