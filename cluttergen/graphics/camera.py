"""A pinhole camera, in OpenCV's convention."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike


class Camera(NamedTuple):
    """Its frame has x right, y down and z forward. The centre of pixel (0, 0) is at (0, 0)."""

    width: int
    height: int
    focal_px: float
    position: np.ndarray = np.zeros(3)
    camera_from_world: np.ndarray = np.eye(3)

    def aimed(self, position: np.ndarray, target: np.ndarray, roll: float = 0.0) -> Self:
        """Level but for `roll`, so it cannot look straight up or down."""
        forward = (target - position) / np.linalg.norm(target - position)
        level = np.cross(forward, (0, 0, 1)) / np.linalg.norm(forward[:2])
        right = np.cos(roll) * level + np.sin(roll) * np.cross(forward, level)
        return self._replace(position=position, camera_from_world=np.array([right, np.cross(forward, right), forward]))

    def resized(self, factor: float) -> Self:
        width, height = (max(round(side * factor), 1) for side in (self.width, self.height))
        return self._replace(width=width, height=height, focal_px=self.focal_px * factor)

    @property
    def intrinsics(self) -> np.ndarray:
        focal = self.focal_px
        return np.array([[focal, 0, (self.width - 1) / 2], [0, focal, (self.height - 1) / 2], [0, 0, 1]])

    @property
    def projection(self) -> np.ndarray:
        """[3, 4], from a point in the world to (column · z, row · z, z)."""
        return self.intrinsics @ np.column_stack([self.camera_from_world, -self.camera_from_world @ self.position])


def direction(azimuth: ArrayLike, elevation: ArrayLike) -> np.ndarray:
    """[3, ...] unit vectors."""
    return np.array([np.cos(azimuth) * np.cos(elevation), np.sin(azimuth) * np.cos(elevation), np.sin(elevation)])
