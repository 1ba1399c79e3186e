"""The policy of `train --random-policy`."""

import torch
from torch import nn

from common.distributions import Beta
from common.envs.base import Observation
from common.model import ActorCritic, Prediction


class UniformPolicy(ActorCritic):
    """Learns nothing but its mean return."""

    def __init__(self, action_size: int) -> None:
        super().__init__()
        self._action_size, self.critic = action_size, nn.Linear(1, 1)

    def forward(self, obs: Observation) -> Prediction:
        ones = torch.ones(len(next(iter(obs.values()))), self._action_size, device=self.device)
        return Prediction(Beta(ones, ones), self.critic(ones[:, :1]).squeeze(1))
