"""The default networks, built from an env's spaces."""

import math
from collections.abc import Mapping

import torch
from gymnasium import spaces
from torch import Tensor, nn

from common.agent.config import AgentConfig
from common.agent.encoders import build_encoder
from common.agent.spaces import has_images
from common.distributions import Categorical, Distribution, Gaussian, MultiCategorical, Product
from common.envs.base import Observation
from common.envs.spaces import Leaf, choices, leaves
from common.model import ActorCritic, Memory, Prediction, RecurrentActorCritic, SeparateActorCritic, mlp


def build_network(groups: Mapping[str, Leaf], action_space: spaces.Space, config: AgentConfig) -> ActorCritic:
    if config.recurrent:
        return RecurrentNetwork(groups, action_space, config)
    return (Network if has_images(groups) else SeparateNetwork)(groups, action_space, config)


class GaussianHead(nn.Module):
    """A `Box`'s distribution, whose standard deviation does not depend on the state."""

    def __init__(self, leaf: Leaf, log_std: float) -> None:
        super().__init__()
        self.size = spaces.flatdim(leaf)
        self.log_std = nn.Parameter(torch.full((self.size,), log_std))

    def forward(self, outputs: Tensor) -> Distribution:
        return Gaussian(outputs, self.log_std)


class CategoricalHead(nn.Module):
    """The distribution of a `Discrete` that is the whole action."""

    def __init__(self, leaf: spaces.Discrete) -> None:
        super().__init__()
        self.size = int(leaf.n)

    def forward(self, outputs: Tensor) -> Distribution:
        return Categorical(outputs)


class MultiCategoricalHead(nn.Module):
    """A discrete space's distribution. Entries with fewer values than the largest are padded and masked."""

    mask: Tensor | None

    def __init__(self, leaf: Leaf) -> None:
        super().__init__()
        count = torch.from_numpy(choices(leaf)[1])
        mask = torch.arange(int(count.max())) < count[:, None]
        self._shape, self.size = mask.shape, mask.numel()
        self.register_buffer("mask", None if mask.all() else mask, persistent=False)

    def forward(self, outputs: Tensor) -> Distribution:
        return MultiCategorical(outputs.reshape(-1, *self._shape), self.mask)


class Network(ActorCritic):
    """An encoder for each observation group, and an actor and a critic MLP on their joined features."""

    def __init__(self, groups: Mapping[str, Leaf], action_space: spaces.Space, config: AgentConfig) -> None:
        super().__init__()
        actions = [leaf for leaf in leaves(action_space).values() if math.prod(leaf.shape)]
        encoders = [build_encoder(name, leaf, config.normalize_obs) for name, leaf in groups.items()]
        heads = [_head(leaf, leaf is action_space, config.log_std_init) for leaf in actions]
        self._groups, self.encoders, self.heads = list(groups), nn.ModuleList(encoders), nn.ModuleList(heads)
        self._output_sizes, self._action_sizes = [head.size for head in heads], [math.prod(a.shape) for a in actions]
        self._feature_size = sum(encoder.size for encoder in encoders)
        sizes = [self._feature_size + config.recurrent * config.memory_width, *config.hidden_sizes]
        self.actor = mlp([*sizes, sum(self._output_sizes)], nn.Tanh, output_gain=0.01)
        self.critic = mlp([*sizes, 1], nn.Tanh)

    def forward(self, obs: Observation) -> Prediction:
        return self._predict(self._features(obs))

    def _features(self, obs: Observation) -> Tensor:
        parts = [encoder(obs[name]) for name, encoder in zip(self._groups, self.encoders, strict=True)]
        return torch.cat(parts, 1) if len(parts) > 1 else parts[0]

    def _policy(self, features: Tensor) -> Distribution:
        if len(self._output_sizes) == 1:
            return self.heads[0](self.actor(features))
        outputs = self.actor(features).split(self._output_sizes, 1)
        return Product([head(own) for head, own in zip(self.heads, outputs, strict=True)], self._action_sizes)

    def _predict(self, features: Tensor) -> Prediction:
        return Prediction(self._policy(features), self.critic(features).squeeze(1))


class SeparateNetwork(Network, SeparateActorCritic):
    """Without images the encoders cost next to nothing, so rollouts can leave the critic until their end."""

    def distribution(self, obs: Observation) -> Distribution:
        return self._policy(self._features(obs))

    def value(self, obs: Observation) -> Tensor:
        return self.critic(self._features(obs)).squeeze(1)


class RecurrentNetwork(RecurrentActorCritic, Network):
    """The actor and the critic read one shared memory, beside the present features."""

    def __init__(self, groups: Mapping[str, Leaf], action_space: spaces.Space, config: AgentConfig) -> None:
        super().__init__(groups, action_space, config)
        self.memory = Memory(self._feature_size, config.memory_width, config.memory_cell)
        self.memory_size, self.sequence_length = self.memory.state_size, config.sequence_length

    def unroll(self, obs: Observation) -> tuple[Prediction, Tensor]:
        features = self._features(obs)
        recalled, state = self.memory(features, obs)
        return self._predict(torch.cat([features, recalled], 1)), state


def _head(leaf: Leaf, is_whole: bool, log_std: float) -> GaussianHead | CategoricalHead | MultiCategoricalHead:
    if isinstance(leaf, spaces.Box):
        return GaussianHead(leaf, log_std)
    return CategoricalHead(leaf) if is_whole and isinstance(leaf, spaces.Discrete) else MultiCategoricalHead(leaf)
