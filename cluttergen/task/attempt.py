"""The outcome of releasing one object."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cluttergen.assets.poses import Pose
from cluttergen.task.region import Placement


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
    """Whether it ended against another object. Only a `ContactWorld` gives this and what follows."""
    carriers: Sequence[Placement] = ()
    """The objects that its weight presses on."""
