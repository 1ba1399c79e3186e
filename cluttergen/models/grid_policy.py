"""A PointNet that keeps its features on a grid, and a policy that picks a cell and then a pose within it."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from cluttergen.config import NetworkConfig
from cluttergen.models.distributions import ChoiceThenPose
from cluttergen.task.observations import (
    COUNTS,
    FAILED_SPOT,
    FAR_M,
    OBJECT_HALF_EXTENTS,
    OBJECT_RADIUS,
    OBSTACLE,
    PADDING,
    RADII_TO_COME,
    REGION_HALF_EXTENTS,
    RESTING_ACTION,
)
from common.distributions import Beta, Distribution, TruncatedNormal
from common.envs.base import Observation
from common.model import ActorCritic, Prediction, channels_last, mlp, orthogonal

_SCALE_M = 0.1
"""Lengths enter the network in this unit."""
_FIT_M = 0.03
"""The range over which a gap turns from too small to ample."""


class GridPointNet(nn.Module):
    """A shared network on each point, max-pooled within each cell of the region instead of over the whole cloud."""

    def __init__(self, side: int, size: int) -> None:
        super().__init__()
        self._side, self._size = side, size
        self.points = mlp([7, 32, size])

    def forward(self, scene: Tensor, half_extents: Tensor) -> Tensor:
        """[B, side, side, size] from points [B, P, 4] and the regions' half extents [B, 2]."""
        rows, columns = (scene[..., 3] != PADDING).nonzero(as_tuple=True)
        points, half_extents, side = scene[rows, columns], half_extents[rows], self._side
        place = (points[:, :2] / half_extents + 1) * (side / 2)
        # What overhangs the region counts towards the nearest cell.
        cell = place.floor().clamp(0, side - 1)
        offset = place - cell - 0.5
        kind = torch.stack([points[:, 3] == OBSTACLE, points[:, 3] == FAILED_SPOT], 1)
        offset_m = offset * half_extents * (2 / side)
        inputs = torch.cat([2 * offset.clamp(-1, 1), 3 * offset_m / _SCALE_M, points[:, 2:3] / _SCALE_M, kind], 1)
        features = self.points(inputs).relu().float()
        index = (rows * side + cell[:, 0].long()) * side + cell[:, 1].long()
        pooled = features.new_zeros(len(scene) * side * side, self._size)
        return pooled.scatter_reduce(0, index[:, None].expand_as(features), features, "amax").view(
            -1, side, side, self._size
        )


class GridPolicy(ActorCritic):
    """It knows an object by its geometry alone, so it can place objects that it was not trained on."""

    def __init__(self, config: NetworkConfig, side: int) -> None:
        super().__init__()
        self._config, self._side = config, side
        channels, hidden, activation = config.channels, config.hidden_size, nn.ReLU if config.use_relu else nn.Tanh
        self.scene = GridPointNet(side, 8)
        self.object = mlp([3, 32, 32])
        self.condition = mlp([32 + 12, 64, 64], output_gain=2**0.5)
        self.convolutions = nn.ModuleList(
            orthogonal(nn.Conv2d(inputs, channels, 3, padding=reach, dilation=reach))
            for inputs, reach in ((16, 1), (channels, 2), (channels, 1))
        )
        channels_last(self.convolutions)
        self.modulation = orthogonal(nn.Linear(64, 2 * channels * len(self.convolutions)), 0.3)
        self.cell = orthogonal(nn.Linear(channels, 1), 0.01)
        self.pose = mlp([channels + 64, hidden, 8], activation, output_gain=0.01)
        self.critic = mlp([2 * channels + 64, hidden, 1], activation)

    def forward(self, obs: Observation) -> Prediction:
        if not self._config.use_pc_extractor:
            obs = {name: group if name == "context" else 0 * group for name, group in obs.items()}
        context = obs["context"]
        footprint_m = context[:, REGION_HALF_EXTENTS][:, :2]
        own_m = torch.cat([context[:, OBJECT_HALF_EXTENTS], context[:, OBJECT_RADIUS, None]], 1)
        sizes = torch.cat([footprint_m / 3, own_m, context[:, RADII_TO_COME]], 1) / _SCALE_M
        shape = self.object(obs["object"] / _SCALE_M).max(1).values
        condition = self.condition(torch.cat([shape, sizes, context[:, COUNTS] / 5], 1)).relu()

        maps = [self.scene(obs["scene"], footprint_m), _clearance_features(obs["clearance"], context)]
        grid = torch.cat([*maps, self._nearness_to_edges(footprint_m)], 3)
        grid = grid.permute(0, 3, 1, 2)
        # The object's size decides how far a neighbour must be, so it scales and shifts every layer.
        modulations = self.modulation(condition).view(len(context), len(self.convolutions), 2, -1, 1, 1)
        for depth, convolution in enumerate(self.convolutions):
            scale, shift = modulations[:, depth].unbind(1)
            update = torch.addcmul(shift, convolution(grid), 1 + scale).relu()
            grid = update if depth == 0 else grid + update
        grid = grid.permute(0, 2, 3, 1)

        def within(cells: Tensor) -> Distribution:
            features = grid.flatten(1, 2)[torch.arange(len(cells), device=cells.device), cells]
            # A rollout calls this outside its autocast and an update inside, and both must give the same numbers.
            with torch.autocast(cells.device.type, enabled=False):
                first, second = self.pose(torch.cat([features, condition], 1).float()).chunk(2, 1)
            if self._config.distribution == "normal":
                return TruncatedNormal(first.sigmoid(), 0.01 + 0.5 * functional.softplus(second))
            return Beta(1 + functional.softplus(3 * first - 1), 1 + functional.softplus(3 * second - 1))

        def action(cells: Tensor, pose: Tensor) -> Tensor:
            x, y, z, yaw = pose.unbind(1)
            drop_m, side = (2 * z - 1) * self._config.drop_range_m, self._side
            z = context[:, RESTING_ACTION] + drop_m / (2 * context[:, REGION_HALF_EXTENTS][:, 2])
            return torch.stack([(cells // side + x) / side, (cells % side + y) / side, z, yaw], 1).clamp(0, 1)

        value = self.critic(torch.cat([grid.mean((1, 2)), grid.flatten(1, 2).max(1).values, condition], 1)).squeeze(1)
        return Prediction(ChoiceThenPose(self.cell(grid).flatten(1), within, action), value)

    def _nearness_to_edges(self, footprint_m: Tensor) -> Tensor:
        """[B, side, side, 2]: 1 at the region's edges on each axis, falling to 0 within it, and signed by side."""
        side = self._side
        centres = (torch.arange(side, device=footprint_m.device) + 0.5) * (2 / side) - 1
        nearness = centres.sign() * torch.exp(-(1 - centres.abs()) * footprint_m[:, :, None] / _SCALE_M)
        return torch.stack(torch.broadcast_tensors(nearness[:, 0, :, None], nearness[:, 1, None, :]), 3)


def _clearance_features(to_obstacle_m: Tensor, context: Tensor) -> Tensor:
    """[B, side, side, 6]: the nearest obstacle's direction and distance, and how that compares with the objects."""
    distances_m = to_obstacle_m.square().sum(3, keepdim=True).sqrt()
    narrowest_m = context[:, OBJECT_HALF_EXTENTS][:, :2].amin(1)
    needs_m = torch.stack([narrowest_m, context[:, OBJECT_RADIUS], context[:, RADII_TO_COME][:, 0]], 1)
    fits = ((distances_m - needs_m[:, None, None]) / _FIT_M).tanh()
    return torch.cat([to_obstacle_m / (distances_m + 0.005), 2 * distances_m / FAR_M, fits], 3)
