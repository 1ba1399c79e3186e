"""A batch of episodes, as arrays that have one row for each."""

from typing import Self

import numpy as np


class Batch:
    """Base of a dataclass of such arrays. Indexing it indexes them all."""

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return type(self)(*(array[rows] for array in vars(self).values()))

    def __setitem__(self, rows: np.ndarray, other: Self) -> None:
        for array, values in zip(vars(self).values(), vars(other).values(), strict=True):
            array[rows] = values
