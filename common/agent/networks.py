"""The default networks, built from an env's spaces."""

import math
from collections.abc import Callable, Mapping

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from common.agent.config import AgentConfig
from common.agent.mlp import TanhMLP
from common.distributions import Categorical, Distribution, Gaussian, MultiCategorical, Product
from common.envs.base import Observation
from common.envs.spaces import Leaf, choices, is_bounded, leaves
from common.model import ActorCritic, Memory, Prediction, RecurrentActorCritic, SeparateActorCritic, orthogonal
from common.normalizer import Normalizer

ArrayFunction = Callable[[np.ndarray], np.ndarray]

_CLIP = 10.0
"""Normalised observations are clipped at this many standard deviations."""
_SMALLEST_IMAGE = 8
"""An array with a shorter side than this is treated as a vector."""


def build_network(groups: Mapping[str, Leaf], action_space: spaces.Space, config: AgentConfig) -> ActorCritic:
    if config.recurrent:
        return RecurrentNetwork(groups, action_space, config)
    return (Network if has_images(groups) else SeparateNetwork)(groups, action_space, config)


def has_images(groups: Mapping[str, Leaf]) -> bool:
    return any(map(image_axes, groups.values()))


def image_axes(leaf: Leaf) -> tuple[int, int] | None:
    """The axes of an image's height and width, or None for a vector. All other axes are channels or frames."""
    if not isinstance(leaf, spaces.Box) or len(shape := leaf.shape) < 2:
        return None
    # A table of floats, such as a stack of state vectors, is a grey image only if it has a pixel's range.
    if len(shape) == 2 and not ((leaf.low == 0).all() and np.isin(leaf.high, (1, 255)).all()):
        return None
    channels_last = len(shape) > 2 and shape[-1] != shape[-2] and (shape[-1] < shape[-3] or shape[-3] == shape[-2])
    axes = (-3, -2) if channels_last else (-2, -1)
    return axes if min(shape[axis] for axis in axes) >= _SMALLEST_IMAGE else None


class VectorEncoder(nn.Module):
    def __init__(self, group: str, leaf: Leaf, normalize: bool) -> None:
        super().__init__()
        self.size = spaces.flatdim(leaf)
        self.normalizer = Normalizer(group, self.size, _CLIP) if normalize else None

    def forward(self, values: Tensor) -> Tensor:
        values = values.reshape(-1, self.size).float()
        return values if self.normalizer is None else self.normalizer(values)

    def in_numpy(self) -> ArrayFunction:
        if self.normalizer is None:
            return lambda values: values.reshape(-1, self.size)
        mean, std = self.normalizer.mean.numpy(), self.normalizer.std.numpy()
        return lambda values: np.minimum(np.maximum((values.reshape(-1, self.size) - mean) / std, -_CLIP), _CLIP)


class OneHotEncoder(nn.Module):
    offsets: Tensor

    def __init__(self, leaf: Leaf) -> None:
        super().__init__()
        start, count = choices(leaf)
        self.size = int(count.sum())
        self.register_buffer("offsets", torch.from_numpy(count.cumsum() - count - start), persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        columns = values.reshape(len(values), -1) + self.offsets
        return torch.zeros(len(values), self.size, device=values.device).scatter_(1, columns, 1.0)


class ImageEncoder(nn.Module):
    """Convolutions that halve an image until it is at most 8 pixels a side, and a linear layer."""

    size = 256

    def __init__(self, group: str, leaf: spaces.Box, axes: tuple[int, int], normalize: bool) -> None:
        super().__init__()
        self._axes, sides = axes, np.array([leaf.shape[axis] for axis in axes])
        has_range = is_bounded(leaf.low).all() and is_bounded(leaf.high).all() and leaf.low.min() < leaf.high.max()
        self._low, self._high = (float(leaf.low.min()), float(leaf.high.max())) if has_range else (0.0, 1.0)
        self.normalizer = nn.Identity() if has_range or not normalize else Normalizer(group, 1, _CLIP)
        layers: list[nn.Module] = []
        channels = math.prod(leaf.shape) // int(sides.prod())
        while not layers or sides.max() > _SMALLEST_IMAGE:
            stride = 2 if layers else 4 if sides.min() >= 64 else 2 if sides.min() >= 16 else 1
            width = 64 if layers else 32
            layers += [orthogonal(nn.Conv2d(channels, width, max(2 * stride - 1, 3), stride, max(stride - 1, 1)))]
            layers += [nn.ReLU()]
            channels, sides = width, -(-sides // stride)
        linear = orthogonal(nn.Linear(channels * int(sides.prod()), self.size), 1.0)
        self.layers = nn.Sequential(*layers, nn.Flatten(), linear, nn.ReLU())

    def forward(self, images: Tensor) -> Tensor:
        images = images.movedim(self._axes, (1, 2))
        images = images.reshape(*images.shape[:3], -1).permute(0, 3, 1, 2).float()
        return self.layers(self.normalizer((images - self._low) / (self._high - self._low)))


class GaussianHead(nn.Module):
    """A `Box`'s distribution, whose standard deviation does not depend on the state."""

    def __init__(self, leaf: Leaf, log_std: float) -> None:
        super().__init__()
        self.size = spaces.flatdim(leaf)
        self.log_std = nn.Parameter(torch.full((self.size,), log_std))

    def forward(self, outputs: Tensor) -> Distribution:
        return Gaussian(outputs, self.log_std)

    def in_numpy(self, generator: np.random.Generator) -> ArrayFunction:
        std = self.log_std.exp().numpy(force=True)
        return lambda means: means + std * generator.standard_normal(means.shape, np.float32)


class CategoricalHead(nn.Module):
    """The distribution of a `Discrete` that is the whole action."""

    def __init__(self, leaf: spaces.Discrete) -> None:
        super().__init__()
        self.size = int(leaf.n)

    def forward(self, outputs: Tensor) -> Distribution:
        return Categorical(outputs)

    def in_numpy(self, generator: np.random.Generator) -> ArrayFunction:
        return lambda logits: (logits + generator.gumbel(size=logits.shape)).argmax(1)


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
        encoders = [_encoder(name, leaf, config.normalize_obs) for name, leaf in groups.items()]
        heads = [_head(leaf, leaf is action_space, config.log_std_init) for leaf in actions]
        self._groups, self.encoders, self.heads = list(groups), nn.ModuleList(encoders), nn.ModuleList(heads)
        self._output_sizes, self._action_sizes = [head.size for head in heads], [math.prod(a.shape) for a in actions]
        self._feature_size = sum(encoder.size for encoder in encoders)
        sizes = [self._feature_size + config.recurrent * config.memory_width, *config.hidden_sizes]
        self.actor, self.critic = TanhMLP([*sizes, sum(self._output_sizes)], 0.01), TanhMLP([*sizes, 1])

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

    def sampler(self) -> Callable[[Observation], Tensor] | None:
        """On a few envs' vectors, NumPy takes a fraction of torch's time."""
        encoder, head, group = self.encoders[0], self.heads[0], self._groups[0]
        if not (isinstance(encoder, VectorEncoder) and isinstance(head, CategoricalHead | GaussianHead)):
            return None
        if len(self.encoders) > 1 or len(self.heads) > 1 or self.device.type != "cpu":
            return None
        generator = np.random.default_rng(int(torch.randint(2**62, ())))
        encode, actor, draw = encoder.in_numpy(), self.actor.in_numpy(), head.in_numpy(generator)
        return lambda obs: torch.from_numpy(draw(actor(encode(obs[group].numpy()))))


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


def _encoder(group: str, leaf: Leaf, normalize: bool) -> VectorEncoder | OneHotEncoder | ImageEncoder:
    if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
        return OneHotEncoder(leaf)
    axes = image_axes(leaf)
    if axes and isinstance(leaf, spaces.Box):
        return ImageEncoder(group, leaf, axes, normalize)
    return VectorEncoder(group, leaf, normalize)
