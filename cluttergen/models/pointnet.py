"""The paper's PointNet, which is frozen after pre-training, and a projection of its features."""

import torch
from torch import Tensor, nn

from common.model import mlp

FEATURES = 1024

PER_METRE = 5.0

SPOT_SIZE = 3
"""Pre-training finds a free spot in a scene: half the logits of its x and y in the region, and the room there."""

_COMPONENTS = 16
_LEAST_STD_SHARE = 0.01
"""Whitening treats a component as if it varied by at least this share of the first, so as not to blow up rounding."""


class PointNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.points = mlp([3, 64, 64, 128])
        self.head = mlp([128, 128, 128, 256, 256, 512, FEATURES], output_gain=0.5)
        # Without biases every unit would fold space at the origin, and none could respond to one part of the region.
        nn.init.normal_(self.points.get_parameter("0.weight"))
        nn.init.uniform_(self.points.get_parameter("0.bias"), -2, 1)

    def forward(self, clouds: Tensor) -> Tensor:
        """[B, 1024] from [B, P, 3] in metres."""
        return self.head(self.pool(clouds))

    def pool(self, clouds: Tensor) -> Tensor:
        """[B, 128], before the head. For two clouds together it is the maximum of theirs."""
        return self.points(clouds * PER_METRE).max(1).values


class Projection(nn.Module):
    """A frozen linear map to a scene's free spot, and to the whitened principal components of an object's features.

    An MLP on it is an MLP on the features themselves, with a first layer of low rank. The noise in a policy gradient
    grows with the number of inputs, so PPO learns far sooner from these few.
    """

    size = SPOT_SIZE + _COMPONENTS

    def __init__(self) -> None:
        super().__init__()
        self.scene, self.object = nn.Linear(FEATURES, SPOT_SIZE), nn.Linear(FEATURES, _COMPONENTS)
        self.requires_grad_(False)

    def fit(self, spot_reader: nn.Linear, objects: Tensor) -> None:
        """Take the spot from pre-training's reader, and the components from the pool's features [N, 1024]."""
        self.scene.load_state_dict(spot_reader.state_dict())
        mean, count = objects.mean(0), min(len(objects) - 1, _COMPONENTS)
        _, norms, components = torch.linalg.svd(objects - mean, full_matrices=False)
        stds = norms.clamp(min=_LEAST_STD_SHARE * max(norms[0].item(), 0.1)) / len(objects) ** 0.5
        self.object.weight.zero_()[:count] = components[:count] / stds[:count, None]
        self.object.bias.copy_(-self.object.weight @ mean)

    def forward(self, features: Tensor) -> Tensor:
        """[B, size] from the scene's and the object's features side by side."""
        scene, item = features.chunk(2, 1)
        return torch.cat([self.scene(scene), self.object(item)], 1)
