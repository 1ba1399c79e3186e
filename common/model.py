"""What the core asks of a model, and the layers that most models are made of."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from common.distributions import Distribution
from common.envs.base import Observation
from common.normalizer import Normalizer

Module = TypeVar("Module", bound=nn.Module)

MEMORY = "_memory"
"""The observation group [B, M] that holds a recurrent model's state before the step. Without it the state is zero."""
STARTS = "_starts"
"""In an update, the group [B] that marks the rows that begin a sequence. Each other row continues the row above."""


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


class RecurrentActorCritic(ActorCritic):
    """A model with memory, usually a `Memory` layer. Rollouts keep its state in the observation group `MEMORY`."""

    memory_size: int
    sequence_length: int = 16
    """Gradients flow back through at most this many steps. The state itself lasts for the whole episode."""

    def unroll(self, obs: Observation) -> tuple[Prediction, Tensor]:
        """The prediction for each row, and the state after it, which only rollouts use."""
        raise NotImplementedError

    def forward(self, obs: Observation) -> Prediction:
        return self.unroll(obs)[0]

    @torch.no_grad()
    def act(self, obs: Observation, deterministic: bool = False) -> Tensor:
        """The env's actions. It also advances `obs[MEMORY]`, which a `Collector` hands on to the next observation."""
        (distribution, *_), obs[MEMORY] = self.unroll(to_device(obs, self.device))
        return distribution.to_env(distribution.mode() if deterministic else distribution.sample())


class Memory(nn.Module):
    """An LSTM or GRU layer over rows of steps, which reads the groups `MEMORY` and `STARTS`."""

    def __init__(self, inputs: int, size: int, cell: Literal["lstm", "gru"] = "lstm") -> None:
        super().__init__()
        self.rnn = (nn.LSTM if cell == "lstm" else nn.GRU)(inputs, size)
        self.state_size = 2 * size if cell == "lstm" else size
        for name, parameter in self.rnn.named_parameters():
            (nn.init.zeros_ if "bias" in name else nn.init.orthogonal_)(parameter)

    def forward(self, inputs: Tensor, obs: Observation) -> tuple[Tensor, Tensor]:
        """The outputs [B, size] for `inputs` [B, inputs], and the state after them if each row is a step of its own."""
        state = obs[MEMORY] if MEMORY in obs else inputs.new_zeros(len(inputs), self.state_size)
        if STARTS not in obs:
            outputs, state = self._run(inputs[None], state)
            return outputs[0], state
        # A minibatch can begin in the middle of a sequence.
        starts = torch.cat([obs[STARTS].new_ones(1), obs[STARTS][1:]])
        first_rows, sequence = starts.nonzero()[:, 0], starts.cumsum(0) - 1
        time = torch.arange(len(inputs), device=inputs.device) - first_rows[sequence]
        padded = inputs.new_zeros(int(time.max()) + 1, len(first_rows), inputs.shape[1])
        outputs, state = self._run(padded.index_put((time, sequence), inputs), state[first_rows])
        return outputs[time, sequence], state

    def _run(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        if isinstance(self.rnn, nn.GRU):
            outputs, hidden = self.rnn(inputs, state[None])
            return outputs, hidden[0].float()
        outputs, both = self.rnn(inputs, [half.contiguous() for half in state[None].chunk(2, -1)])
        return outputs, torch.cat(both, -1)[0].float()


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
