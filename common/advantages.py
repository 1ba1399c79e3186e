"""Advantage estimators. Every tensor is [steps, envs]."""

import torch
from torch import Tensor

from common.config import Advantage


def estimate_advantages(
    *,
    rewards: Tensor,
    values: Tensor,
    next_values: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    gamma: float,
    gae_lambda: float,
    kind: Advantage = "gae",
    bootstrap_terminal: bool = False,
) -> Tensor:
    """The advantage of each step. Adding `values` gives the critic's targets.

    `next_values` is the value of the state that each step really led to, so at an episode's end it is that of the
    final observation and not of the next episode's first.
    """
    if not bootstrap_terminal:
        next_values = next_values.masked_fill(terminated, 0.0)
    errors = rewards + gamma * next_values - values
    continues = (~(terminated | truncated)).to(errors.dtype)
    if kind == "returns":
        # With λ = 1 the values between the ends cancel.
        return _discounted_sums(errors, gamma * continues)
    if kind == "gae":
        return _discounted_sums(errors, gamma * gae_lambda * continues)
    # The k-step estimate weighs λ^(k-1), and an error counts in every estimate that reaches it.
    weights = _discounted_sums(torch.ones_like(errors), gae_lambda * continues)
    return _discounted_sums(errors * weights, gamma * gae_lambda * continues) / weights


def _discounted_sums(terms: Tensor, discounts: Tensor) -> Tensor:
    """sums[t] = terms[t] + discounts[t] · sums[t + 1]."""
    sums = terms.clone()
    rows, factors = sums.unbind(), discounts.unbind()
    for step in reversed(range(len(rows) - 1)):
        rows[step].addcmul_(factors[step], rows[step + 1])
    return sums
