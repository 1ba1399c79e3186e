"""The box in which objects are placed, and poses."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.spatial.transform import Rotation

from cluttergen.config import TaskConfig
from cluttergen.items import Item

_FIXED_HALF_HEIGHT_M = 0.3


class Pose(NamedTuple):
    """Of an item's body frame in the world, as PyBullet gives it."""

    position: tuple[float, ...]
    quaternion_xyzw: tuple[float, ...]

    def apply(self, points: np.ndarray) -> np.ndarray:
        return points @ Rotation.from_quat(self.quaternion_xyzw).as_matrix().T + self.position


class Placement(NamedTuple):
    item: Item
    pose: Pose


@dataclass(frozen=True)
class Region:
    """An upright box. Its frame is at its centre."""

    centre: np.ndarray
    yaw: float
    half_extents: np.ndarray

    @classmethod
    def on_table(cls, task: TaskConfig, item: Item, placed: list[Placement]) -> Self:
        """The region for placing `item`: just high enough to put it on top of the tallest placed object."""
        tallest = max((placement.item.half_extents[2] for placement in placed), default=0.0)
        half_height = _FIXED_HALF_HEIGHT_M if task.fixed_qr_region else tallest + item.half_extents[2]
        centre = np.array([*task.region_position, 2 * task.table_half_extents[2] + half_height])
        footprint = task.region_half_extents or task.table_half_extents[:2]
        return cls(centre, task.region_yaw, np.array([*footprint, half_height]))

    def from_world(self, points: np.ndarray) -> np.ndarray:
        return (points - self.centre) @ _turn(self.yaw)

    def release_pose(self, item: Item, action: np.ndarray) -> Pose:
        """Where an action in [0, 1]⁴ puts the item: its bounding box's centre in the region, and its yaw."""
        centre = self.centre + _turn(self.yaw) @ ((2 * action[:3] - 1) * self.half_extents)
        yaw = self.yaw + 2 * math.pi * float(action[3])
        position = centre - _turn(yaw) @ item.centre
        return Pose(tuple(position.tolist()), (0.0, 0.0, math.sin(yaw / 2), math.cos(yaw / 2)))


def _turn(yaw: float) -> np.ndarray:
    cos, sin = math.cos(yaw), math.sin(yaw)
    return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
