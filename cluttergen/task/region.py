"""The box in which objects are placed."""

import dataclasses
import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from cluttergen.assets.furniture.levels import Level
from cluttergen.assets.object_asset import ObjectAsset
from cluttergen.assets.poses import Pose
from cluttergen.assets.supports import Support
from cluttergen.config import RegionChange, TaskConfig
from common.errors import UserError

# From the paper.
_FIXED_HALF_HEIGHT_M = 0.3
_CHANGES_TABLE_HALF_M, _SHIFT_M, _RESIZE_M = 0.7, 0.15, 0.1


class Placement(NamedTuple):
    item: ObjectAsset
    pose: Pose


class Scene(NamedTuple):
    support: Support
    placed: list[Placement]


@dataclass(frozen=True)
class Region:
    """An upright box. Its frame is at its centre."""

    centre: np.ndarray
    yaw: float
    half_extents: np.ndarray

    def from_world(self, points: np.ndarray) -> np.ndarray:
        return (points - self.centre) @ turn(self.yaw)

    def release_pose(self, item: ObjectAsset, action: np.ndarray) -> Pose:
        """Where an action in [0, 1]⁴ puts the item: its bounding box's centre in the region, and its yaw."""
        centre = self.centre + turn(self.yaw) @ ((2 * action[:3] - 1) * self.half_extents)
        yaw = self.yaw + 2 * math.pi * float(action[3])
        position = centre - turn(yaw) @ item.centre
        return Pose(tuple(position.tolist()), (0.0, 0.0, math.sin(yaw / 2), math.cos(yaw / 2)))


@dataclass(frozen=True)
class Site:
    """A support, and the region's footprint on it."""

    support: Support
    half_extents: tuple[float, ...]
    position: tuple[float, ...] = (0.0, 0.0)
    yaw: float = 0.0
    half_height_m: float | None = None
    change: RegionChange = "none"

    @classmethod
    def whole(cls, support: Support) -> Self:
        return cls(support, support.half_extents[:2])

    def changed(self, rng: np.random.Generator) -> Self:
        """The site of one scene."""
        if self.change == "none":
            return self
        shift_m = _SHIFT_M * (self.change in ("shift", "all"))
        yaw_range = math.pi * (self.change in ("turn", "all"))
        resize_m = -_RESIZE_M * (self.change in ("shrink", "all")), _RESIZE_M * (self.change in ("grow", "all"))
        half_extents = np.maximum(self.half_extents + rng.uniform(*resize_m, 2), np.divide(self.half_extents, 4))
        return dataclasses.replace(
            self,
            half_extents=tuple(half_extents),
            position=tuple(self.position + rng.uniform(-shift_m, shift_m, 2)),
            yaw=self.yaw + rng.uniform(-yaw_range, yaw_range),
        )

    def region(self, item: ObjectAsset, placed: list[Placement], level: Level | None = None) -> Region:
        """On a surface, the region is just high enough to put `item` on top of the tallest placed object."""
        if self.support.inside:
            floor_m, half_height_m = 0.0, self.support.half_extents[2]
            # An object can be taller than its bin.
            half_height_m = max(half_height_m, self.support.levels[-1].height_m / 2 + item.half_extents[2])
        else:
            tallest_m = max((placement.item.half_extents[2] for placement in placed), default=0.0)
            floor_m, half_height_m = self.support.levels[0].height_m, tallest_m + item.half_extents[2]
        half_height_m = self.half_height_m or half_height_m
        is_whole = self.half_extents == self.support.half_extents[:2] and not any((*self.position, self.yaw))
        x_m, y_m, *half_extents = (is_whole and level and level.rectangle) or (*self.position, *self.half_extents)
        return Region(np.array([x_m, y_m, floor_m + half_height_m]), self.yaw, np.array([*half_extents, half_height_m]))

    def draw_level(self, item: ObjectAsset, rng: np.random.Generator) -> Level:
        """One of the levels that are high enough for the item, by their areas."""
        levels = self.support.levels
        if len(levels) == 1:
            return levels[0]
        weights = np.array([level.share * (level.headroom_m > 2 * item.half_extents[2]) + 1e-9 for level in levels])
        return levels[rng.choice(len(levels), p=weights / weights.sum())]


def task_sites(task: TaskConfig, supports: list[Support]) -> list[Site]:
    """A site on each of the supports from files, and on the box table unless --support replaces it."""
    options = [(support, support.half_extents[:2]) for support in supports]
    if task.support is None or not supports:
        x_m, y_m, half_height_m = task.table_half_extents
        least_m = 0.0 if task.region_change == "none" else _CHANGES_TABLE_HALF_M
        options.insert(0, (Support.box((max(x_m, least_m), max(y_m, least_m), half_height_m)), (x_m, y_m)))
    if any((np.abs(task.region_position) > support.half_extents[:2]).any() for support, _ in options):
        raise UserError("the region's centre is off the support; change --region-position or --table-half-extents")
    half_height = task.region_half_height or (_FIXED_HALF_HEIGHT_M if task.fixed_qr_region else None)
    placing = task.region_position, task.region_yaw, half_height, task.region_change
    return [Site(support, task.region_half_extents or whole, *placing) for support, whole in options]


def turn(yaw: float) -> np.ndarray:
    cos, sin = math.cos(yaw), math.sin(yaw)
    return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
