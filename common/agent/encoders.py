"""From each part of an observation to features, whatever its units."""

import math

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from common.agent.spaces import SMALLEST_IMAGE, image_axes
from common.envs.spaces import Leaf, choices, finite_bounds
from common.model import orthogonal
from common.normalizer import Normalizer

_CLIP = 10.0
"""Normalised observations are clipped at this many standard deviations."""
_SAMPLED_IMAGES = 64
"""So many images of a rollout are enough to update the statistics of their channels."""


class UnitFreeNormalizer(Normalizer):
    """Keeps its statistics in float64 and has no least scale, so micrometres and map coordinates both come through."""

    def __init__(self, group: str, size: int) -> None:
        super().__init__(group, size, _CLIP)
        self.double()

    @property
    def std(self) -> Tensor:
        # What is left of a constant after taking off its mean is rounding error, which must not be magnified.
        return torch.maximum(self.variance.sqrt(), 1e-13 * self.mean.abs() + 1e-30)


class ChannelNormalizer(UnitFreeNormalizer):
    """Scales each channel of an image: by its bounds at first and, if it `adapts`, then by its running statistics."""

    def __init__(self, group: str, leaf: spaces.Box, axes: tuple[int, int], adapts: bool) -> None:
        super().__init__(group, math.prod(leaf.shape) // math.prod(leaf.shape[axis] for axis in axes))
        self._axes, self._shape, self._adapts = axes, leaf.shape, adapts
        low, high = (self._channels_last(torch.from_numpy(bound)).flatten(0, 2) for bound in finite_bounds(leaf))
        low, width = low.amin(0), high.amax(0) - low.amin(0)
        has_range = width.isfinite() & (width > 0)
        self.mean.copy_(low.where(has_range, 0.0))
        self.variance.copy_(width.where(has_range, 1.0).square())

    def forward(self, images: Tensor) -> Tensor:
        """[B, height, width, channels] in float32."""
        dtype = torch.promote_types(images.dtype, torch.float32)
        scaled = (self._channels_last(images) - self.mean.to(dtype)) / self.std.to(dtype)
        return (scaled.clamp(-self.clip, self.clip) if self._adapts else scaled).float()

    def update(self, values: Tensor) -> None:
        if self._adapts:
            images = values.reshape(-1, *self._shape)
            # An odd stride does not keep to the same few envs, whose number is usually a power of two.
            super().update(self._channels_last(images[:: len(images) // _SAMPLED_IMAGES | 1]))

    def _channels_last(self, images: Tensor) -> Tensor:
        images = images.reshape(-1, *self._shape).movedim(self._axes, (1, 2))
        return images.reshape(*images.shape[:3], -1)


class VectorEncoder(nn.Module):
    def __init__(self, group: str, leaf: Leaf, normalize: bool) -> None:
        super().__init__()
        self.size = spaces.flatdim(leaf)
        self.normalizer = UnitFreeNormalizer(group, self.size) if normalize else nn.Identity()

    def forward(self, values: Tensor) -> Tensor:
        return self.normalizer(values.reshape(-1, self.size)).float()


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
        self.normalizer = ChannelNormalizer(group, leaf, axes, adapts=normalize)
        layers: list[nn.Module] = []
        channels, sides = len(self.normalizer.mean), np.array([leaf.shape[axis] for axis in axes])
        while not layers or sides.max() > SMALLEST_IMAGE:
            stride = 2 if layers else 4 if sides.min() >= 64 else 2 if sides.min() >= 16 else 1
            width = 64 if layers else 32
            layers += [orthogonal(nn.Conv2d(channels, width, max(2 * stride - 1, 3), stride, max(stride - 1, 1)))]
            layers += [nn.ReLU()]
            channels, sides = width, -(-sides // stride)
        linear = orthogonal(nn.Linear(channels * int(sides.prod()), self.size), 1.0)
        self.layers = nn.Sequential(*layers, nn.Flatten(), linear, nn.ReLU())

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(self.normalizer(images).permute(0, 3, 1, 2))


def build_encoder(group: str, leaf: Leaf, normalize: bool) -> VectorEncoder | OneHotEncoder | ImageEncoder:
    if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
        return OneHotEncoder(leaf)
    axes = image_axes(leaf)
    if axes and isinstance(leaf, spaces.Box):
        return ImageEncoder(group, leaf, axes, normalize)
    return VectorEncoder(group, leaf, normalize)
