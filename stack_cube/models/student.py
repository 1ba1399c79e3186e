"""What the policies that can imitate a teacher share."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from common.envs.base import Observation
from common.model import ActorCritic
from stack_cube.config import Config

_LARGEST_LABEL = 0.98
"""Scales the teacher's actions, since ±1 would be infinite before the tanh."""


class Student(ActorCritic):
    """While it has a `teacher`, PPO also minimises the loss of imitating that."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self._imitation_loss = config.warm_start.imitation_loss
        self.teacher: Callable[[Observation], Tensor] | None = None

    def label(self, obs: Observation) -> Tensor:
        """The teacher's actions, before the tanh."""
        assert self.teacher is not None
        with torch.autocast(obs["state"].device.type, enabled=False):
            return torch.atanh(_LARGEST_LABEL * self.teacher(obs))

    def imitation_losses(self, frames: Observation) -> dict[str, Tensor]:
        """The losses on frames with a `label` and a `return`."""
        raise NotImplementedError

    def student_losses(self, mean: Tensor, value: Tensor, frames: Observation) -> dict[str, Tensor]:
        """The critic learns too, so that PPO starts with a good one."""
        action_loss = _action_error(mean, frames["label"])
        value_loss = functional.smooth_l1_loss(value.float(), frames["return"])
        return {"loss": action_loss + 0.1 * value_loss, "action_loss": action_loss, "value_loss": value_loss}

    def imitation_term(self, mean: Tensor, obs: Observation) -> Tensor | float:
        """What PPO adds to its loss."""
        if self.teacher is None or not self._imitation_loss:
            return 0.0
        return self._imitation_loss * _action_error(mean, self.label(obs))


def _action_error(mean: Tensor, label: Tensor) -> Tensor:
    """An L1 loss: where the expert could go either way, the policy then picks one and not their mean."""
    return functional.smooth_l1_loss(mean.float(), label, beta=0.2)
