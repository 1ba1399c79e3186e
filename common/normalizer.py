"""Running normalisation of one observation group."""

import torch
from torch import Tensor, nn

from common import ranks


class Normalizer(nn.Module):
    """Standardises and clips the observation group `group`.

    As a part of the model it is saved and exported with the weights. Calling it never changes it: PPO updates it after
    each iteration, so a rollout and its update see the same statistics, and evaluation sees frozen ones.
    """

    mean: Tensor
    variance: Tensor
    count: Tensor

    def __init__(self, group: str, size: int, clip: float = 5.0, min_std: float = 1e-4) -> None:
        super().__init__()
        self.group, self.clip, self.min_std = group, clip, min_std
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("variance", torch.ones(size))
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))

    @property
    def std(self) -> Tensor:
        return self.variance.sqrt().clamp(min=self.min_std)

    def forward(self, values: Tensor) -> Tensor:
        return ((values - self.mean) / self.std).clamp(-self.clip, self.clip)

    @torch.no_grad()
    def update(self, values: Tensor) -> None:
        """Take in every rank's `values` [..., size], by Chan's rule for merging two sets' moments."""
        values = values.reshape(-1, len(self.mean)).to(self.mean)
        for count, mean, variance in ranks.gather((len(values), values.mean(0), values.var(0, correction=0))):
            self.count += count
            share, shift = count / int(self.count), mean.to(self.mean) - self.mean
            within = (1 - share) * self.variance + share * variance.to(self.mean)
            self.variance.copy_(within + share * (1 - share) * shift.square())
            self.mean += share * shift
