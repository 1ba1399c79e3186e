"""`heap`: parts are poured into a bin, and lie as they tumble. There is no policy to learn."""

import dataclasses
import math

import numpy as np
from scipy.spatial.transform import Rotation

from cluttergen.arrangements.base import Arrangement, register
from cluttergen.assets.furniture.levels import Level
from cluttergen.assets.object_asset import MARGIN_M, ObjectAsset
from cluttergen.assets.physics import STABLE_DRIFT_M, run_for
from cluttergen.assets.piling import decomposed, reshaped
from cluttergen.assets.pool import AssetPool
from cluttergen.assets.poses import Pose
from cluttergen.assets.simplification import inset_hull, thinned_hull
from cluttergen.config import Config, TaskConfig
from cluttergen.sim.stability import StabilityCheck
from cluttergen.sim.world import World
from cluttergen.task.attempt import Attempt
from cluttergen.task.overhang import outline_of
from cluttergen.task.region import Placement, Region, Scene, turn

_HOLLOW_SHARE = 0.02
_POUR_SHARE = 0.28
"""The half width of the square into which parts are poured, as a share of the root of their summed squared radii."""
_LIFT_M = 0.005
_POUR_S, _SETTLE_S, _POURS = 0.04, 0.3, 3
"""The time between two parts, the time after the last, and how often a part that has fallen out is poured again."""
_SHAKING = StabilityCheck(0.5 * STABLE_DRIFT_M, wait_s=0.5, rounds=10, max_fall_m=0.3, tilt_deg=6.0)
"""It lets what is only just balanced fall, so that the heap also holds in other simulators."""


class PouringWorld(World):
    """An attempt only reserves a spot. The physics runs once, for the whole scene."""

    # A heap can creep for seconds and then give way, so it is watched for longer than a stable scene must last.
    stability = StabilityCheck(0.5 * STABLE_DRIFT_M, wait_s=3.0, rounds=4)

    def attempt(self, scene: Scene, item: ObjectAsset, pose: Pose, track_steps: int = 0) -> Attempt:
        support, body = self._bodies.arrange(scene.support, [Placement(item, pose)])
        return Attempt(not self._overlaps(body, [support], 0.0), pose, 0, 0.0)

    def settled_scene(self, scene: Scene, stop_when_still: bool = False) -> Scene | None:
        _, *bodies = self._bodies.arrange(scene.support, scene.placed)
        waiting, poured, outline = dict(zip(bodies, scene.placed, strict=True)), set[int](), outline_of(scene.support)
        placements = waiting.copy()
        for _ in range(_POURS):
            poured -= waiting.keys()
            for body in waiting:
                self._bodies.park(body)
            for body, (_, pose) in waiting.items():
                self._pour(body, pose, poured)
            run_for(self._client, _SETTLE_S)
            waiting = {
                body: Placement(item, release)
                for body, (item, release) in placements.items()
                if not outline.holds(item, self._bodies.pose(body))
            }
            if not waiting:
                heap = [Placement(item, self._bodies.pose(body)) for body, (item, _) in placements.items()]
                shaken = _SHAKING.settled_scene(self._bodies, scene._replace(placed=heap), stop_when_still=True)
                return shaken and super().settled_scene(shaken, stop_when_still=False)
        return None

    def _pour(self, body: int, pose: Pose, poured: set[int]) -> None:
        """Let a part go from just above those that are there, since a long fall would carry it through thin ones."""
        self._bodies.move(body, pose)
        while self._overlaps(body, list(poured), 0.0):
            self._bodies.move(body, pose := pose._replace(position=tuple(np.add(pose.position, (0, 0, _LIFT_M)))))
        poured.add(body)
        self._bodies.set_free(set(poured))
        run_for(self._client, _POUR_S)


@register("heap")
class Heap(Arrangement):
    """An action in [0, 1]⁵ is a spot in the square that is poured into, and an orientation."""

    action_size = 5
    world = PouringWorld
    keeps_inside = True
    scenes_per_batch = 1

    def __init__(self, count: int, rng: np.random.Generator) -> None:
        super().__init__(count, rng)
        self._middle = rng.uniform(-0.5, 0.5, 2)

    @staticmethod
    def prepare(assets: AssetPool, task: TaskConfig) -> AssetPool:
        """All shapes shrink by PyBullet's margin, so that the parts' real surfaces touch."""
        assets = assets._replace(pool=reshaped(assets.pool, lambda item: _inset(decomposed(item, _HOLLOW_SHARE))))
        return assets.replaced({item: _inset(item) for item in assets.items if not item.can_pile})

    @staticmethod
    def training_defaults(config: Config) -> dict[str, int]:
        return {"max_trials": 40}

    def region(self, region: Region, level: Level, item: ObjectAsset, placed: list[Placement]) -> Region:
        """A square that is small enough for the parts to lie several deep, however large the bin is."""
        reach_m = math.sqrt(np.mean([other.reach_m**2 for other in (item, *(other for other, _ in placed))]))
        half_m = np.minimum(_POUR_SHARE * reach_m * math.sqrt(self.count), region.half_extents[:2])
        offset_m = turn(region.yaw)[:2, :2] @ (self._middle * (region.half_extents[:2] - half_m))
        centre = np.array([*region.centre[:2] + offset_m, level.height_m])
        return dataclasses.replace(region, centre=centre, half_extents=np.array([*half_m, item.reach_m]))

    def release_pose(self, region: Region, item: ObjectAsset, action: np.ndarray) -> Pose:
        """Just above the level. Uniform actions give uniformly random orientations."""
        x, y, spin, tilt, yaw = action
        angles = 2 * math.pi * spin, math.acos(2 * tilt - 1), 2 * math.pi * yaw
        rotation = Rotation.from_euler("zyz", angles)
        height_m = 2 * MARGIN_M - rotation.apply(np.vstack(item.source_hulls))[:, 2].min()
        offset_m = np.array([*(2 * np.array([x, y]) - 1) * region.half_extents[:2], height_m])
        return Pose(tuple((region.centre + turn(region.yaw) @ offset_m).tolist()), tuple(rotation.as_quat().tolist()))


def _inset(item: ObjectAsset) -> ObjectAsset:
    hulls = [inset_hull(thinned_hull(hull) if item.mass_kg else hull, MARGIN_M) for hull in item.source_hulls]
    return dataclasses.replace(item, source_hulls=hulls, source_urdf=None, up_axes=item.resting_from_source[2:])
