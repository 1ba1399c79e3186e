"""What the core asks of a model, and the layers that most models are made of."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from common.distributions import Distribution
from common.envs.base import Observation
from common.normalizer import Normalizer

Module = TypeVar("Module", bound=nn.Module)


class Prediction(NamedTuple):
    """A model's output for B observations."""

    distribution: Distribution
    value: Tensor
    """[B]."""
    extra_loss: Tensor | None = None
    """A scalar that PPO adds to its loss."""


class ActorCritic(nn.Module):
    """A policy and its critic. Each reads the observation groups that it needs, and no others."""

    def forward(self, obs: Observation) -> Prediction:
        raise NotImplementedError

    def distribution(self, obs: Observation) -> Distribution:
        """The policy alone. Override it when the critic reads groups that a deployed policy will not have."""
        return self(obs).distribution

    def critic_parameters(self) -> Iterable[nn.Parameter]:
        """What --clip-separately clips apart from the rest: by default, the submodule `critic`."""
        return self.get_submodule("critic").parameters()

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @torch.no_grad()
    def act(self, obs: Observation, deterministic: bool = False) -> Tensor:
        """The env's actions for a batch of observations."""
        distribution = self.distribution(to_device(obs, self.device))
        return distribution.to_env(distribution.mode() if deterministic else distribution.sample())

    def update_normalizers(self, obs: Observation) -> None:
        for module in self.modules():
            if isinstance(module, Normalizer):
                module.update(obs[module.group])


class SeparateActorCritic(ActorCritic):
    """For a critic that shares no work with its actor. A rollout then values its states in batches, at its end."""

    def distribution(self, obs: Observation) -> Distribution:
        raise NotImplementedError

    def value(self, obs: Observation) -> Tensor:
        raise NotImplementedError

    def forward(self, obs: Observation) -> Prediction:
        return Prediction(self.distribution(obs), self.value(obs))


def to_device(obs: Observation, device: torch.device) -> Observation:
    return {name: group.to(device) for name, group in obs.items()}


def channels_last(module: Module) -> Module:
    """Lay a module's convolutions out as a CPU's fast kernels want them."""
    return module.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def orthogonal(layer: nn.Linear | nn.Conv2d, gain: float = math.sqrt(2)) -> nn.Module:
    nn.init.orthogonal_(layer.weight, gain)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer


def mlp(
    sizes: Sequence[int], activation: type[nn.Module] = nn.ReLU, output_gain: float = 1.0, layer_norm: bool = False
) -> nn.Sequential:
    """Orthogonally initialised linear layers through `sizes`, with no activation after the last."""
    layers: list[nn.Module] = []
    for inputs, outputs in itertools.pairwise(sizes[:-1]):
        layers.append(orthogonal(nn.Linear(inputs, outputs)))
        if layer_norm:
            layers.append(nn.LayerNorm(outputs))
        layers.append(activation())
    return nn.Sequential(*layers, orthogonal(nn.Linear(sizes[-2], sizes[-1]), output_gain))
