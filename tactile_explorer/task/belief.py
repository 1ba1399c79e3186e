"""A discriminator's output."""

from dataclasses import dataclass

import numpy as np

from tactile_explorer.task.batch import Batch


@dataclass
class Belief(Batch):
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
