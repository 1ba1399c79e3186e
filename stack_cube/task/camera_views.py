"""Where the cameras are."""

import math
from typing import Any, NamedTuple

import numpy as np


class View(NamedTuple):
    """A pinhole camera, simulated or real, that is fixed to the link `frame`. `fov_deg` is vertical."""

    eye_m: tuple[float, float, float]
    target_m: tuple[float, float, float]
    fov_deg: float
    up: tuple[float, float, float] = (0, 0, 1)
    frame: str = "base_link"

    @property
    def pose(self) -> np.ndarray:
        """`link_from_camera` [4, 4]. The camera's x points right, its y down and its z ahead."""
        ahead = np.subtract(self.target_m, self.eye_m)
        right = np.cross(ahead, self.up)
        axes = np.column_stack([right, np.cross(ahead, right), ahead])
        return np.vstack([np.column_stack([axes / np.linalg.norm(axes, axis=0), self.eye_m]), (0, 0, 0, 1)])

    @property
    def half_height(self) -> float:
        """Half of the image's height, at a distance of 1."""
        return math.tan(math.radians(self.fov_deg) / 2)


POLICY_VIEWS = {
    "base": View((0.43, 0.1, 0.2), (0.235, 0.0, 0.025), 48),
    # Beside the gripper, so that it sees between the fingers.
    "wrist": View((0.011, -0.055, -0.035), (0.011, 0.0, -0.125), 85, (0, -1, 0), "gripper_link"),
}
WIDE_VIEW = View((0.52, -0.4, 0.3), (0.15, 0.0, 0.1), 40)

Cameras = dict[str, dict[str, Any]]
"""By the name of its image in an observation, each camera's `View` fields and its `size` in pixels."""


def described(views: dict[str, View], size: int) -> Cameras:
    return {f"{name}_rgb": view._asdict() | {"size": size} for name, view in views.items()}
