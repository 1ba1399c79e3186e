"""`pile`: as `tight`, but objects also lie on and in each other."""

import numpy as np

from cluttergen.arrangements.base import register
from cluttergen.arrangements.tight import Tight, lift_m
from cluttergen.assets.furniture.levels import Level
from cluttergen.assets.object_asset import ObjectAsset
from cluttergen.sim.support_contact import depth_inside_m
from cluttergen.task.attempt import Attempt
from cluttergen.task.candidates import Mix
from cluttergen.task.heightmap import highest_load_m

_BASE_DEPTH_M, _LEAST_BASE = 0.008, 0.12
"""An object's base is what its carriers have from so far below it, upwards. Seen from above, its centre of mass must be
inside that by this share of its radius."""


@register("pile")
class Pile(Tight):
    wanted = Mix(raised=0.4, tipped=0.4)

    def may_rest_on_others(self, item: ObjectAsset, attempt: Attempt, level: Level) -> bool:
        """Not as a balancing act: not on a tower, and not on a point or an edge."""
        lowest_m = lift_m(item, attempt.pose, level)
        if lowest_m > max(map(highest_load_m, attempt.carriers), default=0.0):
            return False
        points = np.vstack([pose.apply(other.prepared_hull) for other, pose in attempt.carriers])
        base = points[points[:, 2] > level.height_m + lowest_m - _BASE_DEPTH_M, :2]
        return depth_inside_m(base - attempt.pose.position[:2]) > _LEAST_BASE * item.reach_m
