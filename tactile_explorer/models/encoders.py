"""Encode uint8 grids [B, cells, cells], on any device, from the lists of their known cells."""

import numba
import numpy as np
import torch
from scipy import ndimage
from torch import Tensor, nn
from torch.nn import functional

from tactile_explorer.task.grid import CONTACT, UNKNOWN


class ReadingSum(nn.Module):
    """The normalised sum of one embedding for each (cell, reading) of a grid.

    Log-likelihoods of independent readings add up in the same way. The cost grows with the cells that are known, not
    with the size of the grid.
    """

    def __init__(self, cells: int, size: int) -> None:
        super().__init__()
        # Neighbouring cells begin alike, so what is learned at one carries over to the next.
        smooth = ndimage.gaussian_filter(torch.randn(cells, cells, 2, size).numpy(), (2, 2, 0, 0))
        self.table = nn.Parameter(torch.from_numpy(0.05 * smooth / smooth.std()).reshape(-1, size))
        self.norm = nn.LayerNorm(size)

    def forward(self, grids: Tensor) -> Tensor:
        tokens, starts = list_readings(grids.cpu().flatten(1).contiguous().numpy())
        indices, offsets = (torch.from_numpy(array).to(self.table.device) for array in (tokens, starts))
        return self.norm(functional.embedding_bag(indices, self.table, offsets, mode="sum", include_last_offset=True))


@numba.njit(cache=True)
def list_readings(grids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The known cells of grids [B, cells²] as tokens 2 · cell + contact, and where each grid's tokens start."""
    cells, flat = grids.shape[1], grids.reshape(-1)
    starts, tokens, count = np.zeros(len(grids) + 1, np.int32), np.empty(64 * len(grids) + cells, np.int32), 0
    all_unknown = np.uint64(UNKNOWN * 0x0101010101010101)
    for n in range(len(grids)):
        if count + cells >= len(tokens):
            tokens = np.concatenate((tokens, np.empty(len(tokens), np.int32)))
        grid = flat[n * cells : (n + 1) * cells]
        words = grid[: cells - cells % 8].view(np.uint64)
        for word in range(-(-cells // 8)):
            if word < len(words) and words[word] == all_unknown:
                continue
            for cell in range(8 * word, min(8 * word + 8, cells)):
                tokens[count] = 2 * cell + (grid[cell] == CONTACT)
                count += grid[cell] != UNKNOWN
        starts[n + 1] = count
    return tokens[:count], starts
