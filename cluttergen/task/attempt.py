"""The outcome of releasing one object."""

from typing import NamedTuple

import numpy as np

from cluttergen.assets.poses import Pose


class Attempt(NamedTuple):
    settled: bool
    pose: Pose
    """Where the object ended."""
    steps: int
    motion: float
    """The absolute velocity components, summed over the steps."""
    track: np.ndarray | None = None
    """[steps, 13]: position, quaternion, and linear and angular velocity, if they were asked for."""
    touches: bool = False
    """Whether it ended against another object. Only a `ContactWorld` finds that out."""
