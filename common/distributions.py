"""Action distributions.

A distribution works on *samples*, which the rollout stores. `to_env` turns a sample into the env's action, so that no
squashing ever has to be inverted.
"""

import abc
import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn import functional
from torch.special import ndtr, ndtri

_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)
_EDGE = 1e-6
"""Samples keep this far from the ends of [0, 1], where densities and quantiles can be infinite."""


class Distribution(abc.ABC):
    """A batch of B distributions. `log_prob` and `entropy` have shape [B]."""

    @abc.abstractmethod
    def sample(self) -> Tensor: ...

    @abc.abstractmethod
    def mode(self) -> Tensor:
        """The sample that a deterministic policy takes."""

    @abc.abstractmethod
    def log_prob(self, sample: Tensor) -> Tensor: ...

    @abc.abstractmethod
    def entropy(self) -> Tensor: ...

    def to_env(self, sample: Tensor) -> Tensor:
        return sample


class Categorical(Distribution):
    """A choice among the `logits` [B, K] that `mask` [B, K] allows. A row that allows nothing allows everything."""

    def __init__(self, logits: Tensor, mask: Tensor | None = None) -> None:
        logits = logits.float()
        if mask is not None:
            # Finite, so that 0 · log 0 in the entropy is 0.
            logits = logits.masked_fill(~mask & mask.any(-1, keepdim=True), -1e9)
        self.log_probs = logits.log_softmax(-1)

    def sample(self) -> Tensor:
        # The Gumbel trick, which is several times faster than torch.multinomial.
        noise = torch.rand_like(self.log_probs).clamp_(min=1e-20).log_().neg_().log_()
        return (self.log_probs - noise).argmax(-1)

    def mode(self) -> Tensor:
        return self.log_probs.argmax(-1)

    def log_prob(self, sample: Tensor) -> Tensor:
        return self.log_probs.gather(-1, sample.unsqueeze(-1)).squeeze(-1)

    def entropy(self) -> Tensor:
        return -(self.log_probs.exp() * self.log_probs).sum(-1)


class MultiCategorical(Categorical):
    """D independent choices, with `logits` and `mask` [B, D, K]."""

    def log_prob(self, sample: Tensor) -> Tensor:
        return super().log_prob(sample.long()).sum(-1)

    def entropy(self) -> Tensor:
        return super().entropy().sum(-1)


class Gaussian(Distribution):
    """Independent Normals in D dimensions. Actions are unbounded, so the env or its adapter has to clip them."""

    def __init__(self, mean: Tensor, log_std: Tensor) -> None:
        self.mean = mean.float()
        self.log_std = log_std.float().expand_as(mean)

    def sample(self) -> Tensor:
        return self.mean + self.log_std.exp() * torch.randn_like(self.mean)

    def mode(self) -> Tensor:
        return self.mean

    def log_prob(self, sample: Tensor) -> Tensor:
        return self._axis_log_probs(sample).sum(-1)

    def entropy(self) -> Tensor:
        return (self.log_std + 0.5 + _LOG_SQRT_2PI).sum(-1)

    def _axis_log_probs(self, sample: Tensor) -> Tensor:
        return -0.5 * ((sample - self.mean) / self.log_std.exp()).square() - self.log_std - _LOG_SQRT_2PI


class SquashedGaussian(Gaussian):
    """Actions tanh(u) in [-1, 1]^D with Gaussian u. Samples are u, and the entropy is u's."""

    def log_prob(self, sample: Tensor) -> Tensor:
        # log(1 - tanh(u)²), in a form that stays finite for large u.
        log_slope = 2 * (math.log(2) - sample - functional.softplus(-2 * sample))
        return (self._axis_log_probs(sample) - log_slope).sum(-1)

    def to_env(self, sample: Tensor) -> Tensor:
        return sample.tanh()


class Beta(Distribution):
    """Independent Betas on [0, 1]^D. The log-probability, summed over the axes, is clamped to ±`log_prob_limit`."""

    def __init__(self, alpha: Tensor, beta: Tensor, log_prob_limit: float = math.inf) -> None:
        self.alpha, self.beta = alpha.float(), beta.float()
        self._axes = torch.distributions.Beta(self.alpha, self.beta, validate_args=False)
        # A narrow Beta's density is a small difference of huge log-gammas, which single precision turns into noise.
        self._exact = torch.distributions.Beta(self.alpha.double(), self.beta.double(), validate_args=False)
        self._limit = log_prob_limit

    def sample(self) -> Tensor:
        return self._axes.sample().clamp(_EDGE, 1 - _EDGE)

    def mode(self) -> Tensor:
        """The mean: a Beta with a parameter below 1 has no mode inside its range."""
        return self._axes.mean

    def log_prob(self, sample: Tensor) -> Tensor:
        return self._exact.log_prob(sample.double()).sum(-1).float().clamp(-self._limit, self._limit)

    def entropy(self) -> Tensor:
        return self.axis_entropies().sum(-1)

    def axis_entropies(self) -> Tensor:
        return self._exact.entropy().float()


class TruncatedNormal(Distribution):
    """Independent Normals cut to [0, 1]^D. `mean` must lie in that range."""

    def __init__(self, mean: Tensor, std: Tensor) -> None:
        self.mean = mean.float()
        self.std = std.float().expand_as(mean)
        self._low, self._high = -self.mean / self.std, (1 - self.mean) / self.std
        self._mass = ndtr(self._high) - ndtr(self._low)

    def sample(self) -> Tensor:
        quantile = (ndtr(self._low) + torch.rand_like(self.mean) * self._mass).clamp(_EDGE, 1 - _EDGE)
        return (self.mean + self.std * ndtri(quantile)).clamp(0, 1)

    def mode(self) -> Tensor:
        return self.mean

    def log_prob(self, sample: Tensor) -> Tensor:
        z = (sample - self.mean) / self.std
        return (-0.5 * z.square() - _LOG_SQRT_2PI - (self.std * self._mass).log()).sum(-1)

    def entropy(self) -> Tensor:
        def weighted_density(z: Tensor) -> Tensor:
            return z * torch.exp(-0.5 * z.square() - _LOG_SQRT_2PI)

        cut = (weighted_density(self._low) - weighted_density(self._high)) / (2 * self._mass)
        return (0.5 + _LOG_SQRT_2PI + (self.std * self._mass).log() + cut).sum(-1)


class Product(Distribution):
    """Independent distributions whose samples, [B, size] for each of `sizes`, lie side by side."""

    def __init__(self, parts: Sequence[Distribution], sizes: Sequence[int]) -> None:
        self.parts, self._sizes = parts, list(sizes)

    def sample(self) -> Tensor:
        return torch.cat([part.sample() for part in self.parts], 1)

    def mode(self) -> Tensor:
        return torch.cat([part.mode() for part in self.parts], 1)

    def log_prob(self, sample: Tensor) -> Tensor:
        return torch.stack([part.log_prob(own) for part, own in self._split(sample)]).sum(0)

    def entropy(self) -> Tensor:
        return torch.stack([part.entropy() for part in self.parts]).sum(0)

    def to_env(self, sample: Tensor) -> Tensor:
        return torch.cat([part.to_env(own) for part, own in self._split(sample)], 1)

    def _split(self, sample: Tensor) -> Iterator[tuple[Distribution, Tensor]]:
        return zip(self.parts, sample.split(self._sizes, 1), strict=True)


ACTION_RANGES = {SquashedGaussian: (-1, 1), Beta: (0, 1), TruncatedNormal: (0, 1)}
"""The lowest and highest action of each bounded distribution."""
