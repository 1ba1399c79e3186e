"""The action distribution of the policies that choose among places."""

from collections.abc import Callable

import torch
from torch import Tensor

from common.distributions import Categorical, Distribution


class ChoiceThenPose(Distribution):
    """A cell or a candidate, then (x, y, z, yaw) about it. One Beta alone could not say "here or there".

    A sample is the choice's index followed by the four numbers. `within(choices)` is the distribution of those, and
    `action(choices, numbers)` is what the env gets.
    """

    def __init__(
        self, logits: Tensor, within: Callable[[Tensor], Distribution], action: Callable[[Tensor, Tensor], Tensor]
    ) -> None:
        self._choices, self._within, self._action = Categorical(logits), within, action

    def sample(self) -> Tensor:
        choices = self._choices.sample()
        return torch.column_stack([choices, self._within(choices).sample()])

    def mode(self) -> Tensor:
        choices = self._choices.mode()
        return torch.column_stack([choices, self._within(choices).mode()])

    def log_prob(self, sample: Tensor) -> Tensor:
        choices = sample[:, 0].long()
        return self._choices.log_prob(choices) + self._within(choices).log_prob(sample[:, 1:])

    def entropy(self) -> Tensor:
        """The pose's part is estimated at one sampled choice; the mean over all would cost more than the network."""
        return self._choices.entropy() + self._within(self._choices.sample()).entropy()

    def to_env(self, sample: Tensor) -> Tensor:
        return self._action(sample[:, 0].long(), sample[:, 1:])
