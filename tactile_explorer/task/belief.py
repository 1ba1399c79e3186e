"""A discriminator's output."""

from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass
class Belief:
    """A discriminator's class probabilities for N grids."""

    probabilities: np.ndarray
    """[N, classes] float32."""
    features: np.ndarray
    """[N, feature_size] float32: more of what it knows, for a learned explorer."""

    @property
    def confidence(self) -> np.ndarray:
        return self.probabilities.max(1)

    @property
    def prediction(self) -> np.ndarray:
        """The likeliest class, or -1 where several tie, so that knowing nothing is never a right answer."""
        leaders = (self.probabilities == self.confidence[:, None]).sum(1)
        return np.where(leaders == 1, self.probabilities.argmax(1), -1)

    @property
    def exhausted(self) -> np.ndarray:
        """Whether there is nothing left to feel."""
        return np.zeros(len(self.probabilities), bool)

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(*(array[rows] for array in vars(self).values()))

    def __setitem__(self, rows: np.ndarray, other: Self) -> None:
        for array, values in zip(vars(self).values(), vars(other).values(), strict=True):
            array[rows] = values
