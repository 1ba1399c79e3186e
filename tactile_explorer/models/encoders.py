"""Two ways to turn a whole grid into a vector. Both take uint8 grids [B, cells, cells] from any device."""

import numba
import numpy as np
import torch
from scipy import ndimage
from torch import Tensor, nn
from torch.nn import functional

from common.model import channels_last
from tactile_explorer.task.grid import CONTACT, UNKNOWN

_WINDOW, _BATCH_STEP = 6, 256


class GridCNN(nn.Module):
    """The paper's network, up to its 128 features.

    Each pooled output depends on one window of 6 × 6 cells, and most windows hold only unknown cells. The convolutions
    therefore run on the other windows and on one blank, which gives exactly what they give on the whole grid.
    """

    size = 128

    def __init__(self, cells: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.convolutions = nn.Sequential(nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.MaxPool2d(2))
        channels_last(self.convolutions)
        self.dropout = nn.Dropout(dropout)
        self.linear = nn.Linear(64 * ((cells - 4) // 2) ** 2, self.size)

    def forward(self, grids: Tensor) -> Tensor:
        # With unknown cells at 0, the few readings are not drowned by a constant background.
        images = (grids.to(self.linear.weight.device).float() - UNKNOWN) / 128
        windows = images.reshape(-1, *grids.shape[-2:]).unfold(1, _WINDOW, 2).unfold(2, _WINDOW, 2)
        felt = functional.max_pool2d(images.reshape(-1, 1, *grids.shape[-2:]).abs(), _WINDOW, 2)[:, 0] > 0
        chosen = windows[felt]
        # Blanks fill the batch up to one of a few sizes, since the convolutions are compiled for each size.
        blanks = _BATCH_STEP - len(chosen) % _BATCH_STEP
        outputs = self.convolutions(functional.pad(chosen, (0, 0, 0, 0, 0, blanks))[:, None]).relu().flatten(1)
        pooled = outputs[-1].repeat(*felt.shape, 1).index_put_((felt,), outputs[: len(chosen)])
        return self.linear(self.dropout(pooled.flatten(1))).relu()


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
