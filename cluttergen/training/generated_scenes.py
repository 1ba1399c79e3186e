"""Scenes for pre-training the PointNet, which are laid out by geometry alone and never simulated."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cluttergen.assets.object_asset import ObjectAsset
from cluttergen.assets.poses import AT_ORIGIN
from cluttergen.config import Config
from cluttergen.task.observations import surface_points
from cluttergen.task.region import Placement, Site

_SCENES, _MOST_POINTS, _MOST_SPOTS_A_SIDE = 256, 32, 8
_SCATTER_M = 0.022
"""The standard deviation with which an object misses its spot."""


class Addition(NamedTuple):
    """B scenes after one more object, or after their support alone."""

    is_first: bool
    points: Tensor
    """[B, P, 3]: what was added, in the region's frame."""
    room: Tensor
    """[B, spots]: each spot's distance from the objects, as a share of their median radius, and at most 1."""
    free_spot: Tensor
    """[B]: the first of the spots that have the most room."""


class GeneratedScenes:
    """Scenes of the pool's objects on the site, most of them tidy and some partly strewn at random.

    `spots` [N, 2] is a grid in [-1, 1]² across the region, with room for most of the pool's objects at each. They
    run round the edge and then inwards, so that a scene which fills them in order keeps its middle for the widest.
    """

    def __init__(self, config: Config, pool: list[ObjectAsset], site: Site) -> None:
        self._num_objects, points = config.task.num_objects, min(config.env.max_num_obj_points, _MOST_POINTS)
        tallest = max(pool, key=lambda item: item.half_extents[2])
        region = site.region(tallest, [Placement(tallest, AT_ORIGIN)])
        self._half_extents_m, self._half_height_m = torch.tensor(region.half_extents).float().split([2, 1])
        support = region.from_world(surface_points(site.support, config.env.max_num_qr_scene_points))
        self._support = torch.tensor(support + np.array([0, 0, region.half_extents[2]])).float()
        standing = [item.points[:points] - (*item.centre[:2], item.bounds[0, 2]) for item in pool]
        self._standing = torch.tensor(np.stack(standing)).float()
        self._radii_m = torch.tensor([item.radius for item in pool])
        self._median_m, self._spot_radius_m = self._radii_m.quantile(torch.tensor([0.5, 0.75])).tolist()
        spots = torch.cartesian_prod(*(self._spots_along(half_m) for half_m in region.half_extents[:2]))
        to_edge_m = ((1 - spots.abs()) * self._half_extents_m).amin(1)
        spots, to_edge_m = (values[torch.atan2(*spots.T).argsort()] for values in (spots, to_edge_m))
        self.spots = spots[to_edge_m.round(decimals=3).argsort(stable=True)]

    def __iter__(self) -> Iterator[Addition]:
        while True:
            yield from self._fill()

    def _spots_along(self, half_extent_m: float) -> Tensor:
        reach_m = max(half_extent_m - self._median_m, 0.0)
        count = min(int(reach_m / self._spot_radius_m) + 1, _MOST_SPOTS_A_SIDE)
        return torch.linspace(-1, 1, count) * (count > 1) * reach_m / half_extent_m

    def _fill(self) -> Iterator[Addition]:
        """One batch of scenes, in regions of any height, from empty to the last that a policy acts on."""
        floors_m = -self._half_height_m * torch.rand(_SCENES, 1, 1) * torch.tensor([0, 0, 1])
        stray_shares, spots_m = 0.5 * torch.rand(_SCENES, 1) ** 4, self.spots * self._half_extents_m
        order = torch.rand(_SCENES, max(len(self._radii_m), self._num_objects)).argsort(1) % len(self._radii_m)
        room, free_spot = torch.ones(_SCENES, len(spots_m)), torch.zeros(_SCENES, dtype=torch.long)
        support = self._support[torch.randperm(len(self._support))[: 4 * _MOST_POINTS]]
        yield Addition(True, support + floors_m, room, free_spot)
        for items in order.T[: self._num_objects - 1]:
            takes_spot = ~takes_middle(self._radii_m)[items, None]
            tidy_m = spots_m[free_spot] * takes_spot + _SCATTER_M * torch.randn(_SCENES, 2)
            stray_m = (2 * torch.rand(_SCENES, 2) - 1) * self._half_extents_m
            centres_m = torch.where(torch.rand(_SCENES, 1) < stray_shares, stray_m, tidy_m)
            distances_m = torch.cdist(centres_m, spots_m) - self._radii_m[items, None]
            room = room.minimum(distances_m / self._median_m).clamp(min=0)
            free_spot = room.argmax(1)
            yield Addition(False, _placed(self._standing[items], centres_m) + floors_m, room, free_spot)


def takes_middle(radii_m: Tensor) -> Tensor:
    """Whether each of a pool's radii is the largest. In a pool of equals, none is."""
    return (radii_m == radii_m.max()) & (radii_m > radii_m.median())


def _placed(points: Tensor, centres_m: Tensor) -> Tensor:
    """Each cloud of `points` [B, P, 3] at a random yaw, and moved sideways to its centre."""
    turned = torch.complex(points[..., 0], points[..., 1]) * torch.exp(2j * math.pi * torch.rand(len(points), 1))
    return torch.cat([torch.view_as_real(turned) + centres_m[:, None], points[..., 2:]], 2)
