"""The rules of each arrangement: what an action means, which placements count, and which earn more."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cluttergen.assets.furniture.levels import Level
from cluttergen.assets.object_asset import MARGIN_M, ObjectAsset
from cluttergen.assets.poses import Pose
from cluttergen.config import Arrangement
from cluttergen.task.attempt import Attempt
from cluttergen.task.heightmap import faces_of
from cluttergen.task.region import Placement, Region, turn

ARRANGING_ACTION_SIZE = 5
TOUCHING_M, RAISED_M = 0.003, 0.005
"""An object touches what is so near, and rests on or in another if it is so far from the support as well."""

UPRIGHT = math.cos(math.radians(30))

_SLIDE_M = 0.02
_BONUS = 0.6
"""Of a placed object's reward."""
_URGENCY = 3.0
"""Bonuses that a raised object gains if all that are left must be raised."""
_TOWER_M, _OVERTURNED = 0.11, 1.2
"""A raised object loses a bonus with its centre of mass so high, and one that is upside down loses so many."""


class Mix(NamedTuple):
    """Shares or numbers of a scene's objects."""

    raised: float
    tipped: float


_WANTED: dict[Arrangement, Mix] = {"tight": Mix(0.0, 0.2), "pile": Mix(0.4, 0.4)}


class Spreading:
    """The rules of one `spread` scene of `count` objects, in which any settled object counts."""

    keeps_inside = False
    """Whether objects stay within the support's outline even without --keep-inside."""

    def __init__(self, count: int) -> None:
        self._count = self._left = count

    def region(self, region: Region, level: Level, item: ObjectAsset, placed: list[Placement]) -> Region:
        """What an action spans, given the site's own region."""
        return region

    def release_pose(self, region: Region, item: ObjectAsset, action: np.ndarray) -> Pose:
        return region.release_pose(item, action)

    def radius_m(self, item: ObjectAsset) -> float:
        """Of a circle about its centre that holds the object as it settles."""
        return item.radius

    def accepts(self, item: ObjectAsset, attempt: Attempt, level: Level) -> bool:
        return True

    def add(self, item: ObjectAsset, pose: Pose, level: Level) -> float:
        """Count a placed object. Returns its reward, in units of --reward-pobj."""
        self._left -= 1
        return 1 if self._left else self._count


class Arranging(Spreading):
    """The rules of one `tight` or `pile` scene, and its progress towards that arrangement."""

    keeps_inside = True

    def __init__(self, arrangement: Arrangement, count: int) -> None:
        super().__init__(count)
        self.can_stack = arrangement == "pile"
        self.lacking = Mix(*(count * share for share in _WANTED[arrangement]))
        self._levels_m = set[float]()

    def region(self, region: Region, level: Level, item: ObjectAsset, placed: list[Placement]) -> Region:
        """The region, from the level up to where the item clears all that is placed, whichever way it is turned."""
        top_m = max((pose.position[2] + _reach_m(other) - level.height_m for other, pose in placed), default=0.0)
        half_height_m = (max(top_m, 0.0) + _reach_m(item)) / 2 + 0.01
        return dataclasses.replace(
            region,
            centre=np.array([*region.centre[:2], level.height_m + half_height_m]),
            half_extents=np.array([*region.half_extents[:2], half_height_m]),
        )

    def release_pose(self, region: Region, item: ObjectAsset, action: np.ndarray) -> Pose:
        """Where an action in [0, 1]⁵ puts the item: its centre of mass in the region, its yaw, and its lowest face."""
        faces, yaw = faces_of(item), region.yaw + 2 * math.pi * float(action[3])
        face = faces[min(int(action[4] * len(faces)), len(faces) - 1)]
        position = region.centre + turn(region.yaw) @ ((2 * action[:3] - 1) * region.half_extents)
        turned = Pose(tuple(position.tolist()), (0.0, 0.0, math.sin(yaw / 2), math.cos(yaw / 2)))
        return turned.then(Pose((0.0, 0.0, 0.0), face.quaternion_xyzw))

    def radius_m(self, item: ObjectAsset) -> float:
        """Any face can be down, and the object can slide or tumble."""
        return math.hypot(*item.half_extents) + _SLIDE_M

    def accepts(self, item: ObjectAsset, attempt: Attempt, level: Level) -> bool:
        """Each object but the first on its level touches another. In `tight` it stands on the support."""
        is_in_place = self.can_stack or not _is_raised(item, attempt.pose, level)
        return is_in_place and (attempt.touches or level.height_m not in self._levels_m)

    def add(self, item: ObjectAsset, pose: Pose, level: Level) -> float:
        """A raised or a tipped object earns a bonus while the scene lacks one, and a penalty after that.

        Nobody builds towers or turns plates over to make a mess, so those earn less.
        """
        is_raised, uprightness = _is_raised(item, pose, level), pose.rotation[2] @ item.body_from_source[:, 2]
        kinds = is_raised, uprightness < UPRIGHT
        urgency = 1 + _URGENCY * min(self.lacking.raised / self._left, 1)
        signs, self._left = np.where(np.greater(self.lacking, 0.5), (urgency, 1), -1), self._left - 1
        self.lacking = Mix(*np.subtract(self.lacking, kinds).tolist())
        self._levels_m.add(level.height_m)
        towering = is_raised * min(((pose.position[2] - level.height_m) / _TOWER_M) ** 2, 2.5)
        return 1 + _BONUS * float(signs @ kinds - towering - _OVERTURNED * (uprightness < -UPRIGHT))


def placing_order(items: Sequence[ObjectAsset], rng: np.random.Generator) -> np.ndarray:
    """Mostly the large and heavy first, as people pile things. The noise lets any of two alike be on top."""
    bulks = [faces_of(item)[0].area_m2 * math.sqrt(item.mass_kg) for item in items]
    return np.argsort(-np.log(bulks) + rng.normal(0, 0.4, len(items)))


def _is_raised(item: ObjectAsset, pose: Pose, level: Level) -> bool:
    return bool(pose.apply(item.prepared_hull)[:, 2].min() - level.height_m > RAISED_M + MARGIN_M)


def _reach_m(item: ObjectAsset) -> float:
    return float(np.linalg.norm(np.abs(item.bounds).max(0)))
