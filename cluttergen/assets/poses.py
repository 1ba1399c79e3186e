"""Rigid poses."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation


class Pose(NamedTuple):
    """The pose of a body frame in the world, as PyBullet gives it."""

    position: tuple[float, ...]
    quaternion_xyzw: tuple[float, ...]

    @property
    def rotation(self) -> np.ndarray:
        # Written out, since SciPy takes ten times as long for one rotation and each attempt needs several.
        x, y, z, w = self.quaternion_xyzw
        return np.array(
            [
                [1 - 2 * (y * y + z * z), 2 * (x * y - z * w), 2 * (x * z + y * w)],
                [2 * (x * y + z * w), 1 - 2 * (x * x + z * z), 2 * (y * z - x * w)],
                [2 * (x * z - y * w), 2 * (y * z + x * w), 1 - 2 * (x * x + y * y)],
            ]
        )

    def apply(self, points: np.ndarray) -> np.ndarray:
        return points @ self.rotation.T + self.position

    def then(self, inner: "Pose") -> "Pose":
        """The pose of a frame that is at `inner` in this one."""
        (x, y, z, w), (a, b, c, d) = self.quaternion_xyzw, map(float, inner.quaternion_xyzw)
        vector = w * a + x * d + y * c - z * b, w * b - x * c + y * d + z * a, w * c + x * b - y * a + z * d
        return Pose(tuple(self.apply(np.array(inner.position)).tolist()), (*vector, w * d - x * a - y * b - z * c))

    def inverse(self) -> "Pose":
        x, y, z, w = self.quaternion_xyzw
        return Pose(tuple((-np.array(self.position) @ self.rotation).tolist()), (-x, -y, -z, w))


AT_ORIGIN = Pose((0.0, 0.0, 0.0), (0.0, 0.0, 0.0, 1.0))


def tilt_of(up: np.ndarray) -> Rotation:
    """The least turn that makes `up` point up."""
    return Rotation.align_vectors([[0, 0, 1]], [up])[0]
