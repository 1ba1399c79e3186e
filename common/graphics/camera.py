"""A pinhole camera, in OpenCV's convention."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike


class Camera(NamedTuple):
    """Its frame has x right, y down and z forward. The centre of pixel (0, 0) is at (0, 0)."""

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    position: np.ndarray = np.zeros(3)
    camera_from_world: np.ndarray = np.eye(3)

    @classmethod
    def centred(cls, width: int, height: int, focal_px: float) -> Self:
        return cls(width, height, focal_px, focal_px, (width - 1) / 2, (height - 1) / 2)

    def aimed(self, position: np.ndarray, target: np.ndarray, roll: float = 0.0) -> Self:
        """Level but for `roll`, so it must not look exactly up or down."""
        forward = (target - position) / np.linalg.norm(target - position)
        level = np.cross(forward, (0, 0, 1)) / np.linalg.norm(forward[:2])
        right = np.cos(roll) * level + np.sin(roll) * np.cross(forward, level)
        return self._replace(position=position, camera_from_world=np.array([right, np.cross(forward, right), forward]))

    def resized(self, factor: float) -> Self:
        """The same field of view with more or fewer pixels."""
        width, height = (max(round(side * factor), 1) for side in (self.width, self.height))
        cx, cy = ((centre + 0.5) * factor - 0.5 for centre in (self.cx, self.cy))
        return self._replace(width=width, height=height, fx=self.fx * factor, fy=self.fy * factor, cx=cx, cy=cy)

    def sees(self, point: np.ndarray) -> bool:
        *scaled, z = self.projection @ (*point, 1)
        return all(0 < value < side * z for value, side in zip(scaled, (self.width, self.height), strict=True))

    @property
    def intrinsics(self) -> np.ndarray:
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]])

    @property
    def projection(self) -> np.ndarray:
        """[3, 4], from a point in the world to (column · z, row · z, z)."""
        return self.intrinsics @ np.column_stack([self.camera_from_world, -self.camera_from_world @ self.position])


def direction(azimuth: ArrayLike, elevation: ArrayLike) -> np.ndarray:
    """[3, ...] unit vectors."""
    return np.array([np.cos(azimuth) * np.cos(elevation), np.sin(azimuth) * np.cos(elevation), np.sin(elevation)])
