"""Networks that Stable-Baselines3's policies can express: a body, and a linear actor and critic on its features."""

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from common.agent.config import AgentConfig
from common.agent.networks import build_network
from common.distributions import Categorical, Distribution
from common.envs.base import Observation
from common.model import ActorCritic, Prediction, mlp

LOG_STD = -1.0


class Body(nn.Module):
    """From observations to `size` features."""

    size: int


class SharedBody(ActorCritic):
    """As SB3's `MultiInputPolicy`, with `body` as its features extractor and no further layers."""

    def __init__(self, body: Body, actions: spaces.Space) -> None:
        super().__init__()
        count = int(actions.n) if isinstance(actions, spaces.Discrete) else spaces.flatdim(actions)
        self.body, self.actor, self.critic = body, mlp([body.size, count], output_gain=0.01), mlp([body.size, 1])
        self._box = actions if isinstance(actions, spaces.Box) else None
        self.log_std = None if self._box is None else nn.Parameter(torch.full((count,), LOG_STD))

    def forward(self, obs: Observation) -> Prediction:
        features = self.body(obs)
        outputs, value = self.actor(features), self.critic(features).squeeze(1)
        if self._box is None or self.log_std is None:
            return Prediction(Categorical(outputs), value)
        return Prediction(_ClippedGaussian(outputs, self.log_std, self._box), value)


def two_mlps(inputs: int, actions: int) -> ActorCritic:
    """`Agent`'s network without its normaliser, which is then SB3's `MlpPolicy`."""
    state = spaces.Box(-np.inf, np.inf, (inputs,))
    return build_network({"state": state}, spaces.Discrete(actions), AgentConfig(normalize_obs=False))


class _ClippedGaussian(Distribution):
    def __init__(self, mean: Tensor, log_std: Tensor, box: spaces.Box) -> None:
        self._axes, self._box = torch.distributions.Normal(mean, log_std.exp(), validate_args=False), box

    def sample(self) -> Tensor:
        return self._axes.sample()

    def mode(self) -> Tensor:
        return self._axes.mean

    def log_prob(self, sample: Tensor) -> Tensor:
        return self._axes.log_prob(sample).sum(-1)

    def entropy(self) -> Tensor:
        return self._axes.entropy().sum(-1)

    def to_env(self, sample: Tensor) -> Tensor:
        return sample.clamp(torch.from_numpy(self._box.low), torch.from_numpy(self._box.high))
