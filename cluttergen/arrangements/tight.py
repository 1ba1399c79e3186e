"""`tight`: objects stand on the support, each against another, and some lie on their sides."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from cluttergen.arrangements.base import PRETRAINED, Arrangement, register
from cluttergen.assets.furniture.levels import Level
from cluttergen.assets.object_asset import MARGIN_M, ObjectAsset
from cluttergen.assets.piling import for_piling
from cluttergen.assets.pool import AssetPool
from cluttergen.assets.poses import Pose
from cluttergen.config import Config, EnvConfig, TaskConfig
from cluttergen.models.baselines import next_uniform_candidate
from cluttergen.models.candidate_policy import CandidatePolicy
from cluttergen.sim.contact_world import ContactWorld
from cluttergen.task.attempt import Attempt
from cluttergen.task.candidates import ACTION_SIZE, RAISED_M, UPRIGHT, CandidateObserver, Mix
from cluttergen.task.heightmap import faces_of
from cluttergen.task.observations import Observer
from cluttergen.task.region import Placement, Region, turn
from common.errors import UserError
from common.model import ActorCritic

_SLIDE_M = 0.02
_BONUS = 0.6
"""A share of a placed object's reward."""
_URGENCY = 3.0
"""Extra bonuses that a raised object earns if all the objects that are left must be raised to reach the mix."""
_TOWER_M, _OVERTURNED = 0.11, 1.2
"""A raised object loses one bonus if its centre of mass is so high, and one that is upside down loses so many."""


@register("tight")
class Tight(Arrangement):
    """An action in [0, 1]⁵ is the object's centre of mass in the region, its yaw, and the stable face that is down."""

    action_size = ACTION_SIZE
    world = ContactWorld
    shipped_policy = PRETRAINED / "arranging_policy.pt"
    baselines: ClassVar = {"rrs": next_uniform_candidate}
    keeps_inside = True
    trained_with = ("tight", "pile")
    log_density_std = 0.8
    wanted: ClassVar[Mix] = Mix(raised=0.0, tipped=0.2)
    """The shares of the objects that the rewards aim for."""

    def __init__(self, count: int, rng: np.random.Generator) -> None:
        super().__init__(count, rng)
        self._lacking = Mix(*(count * share for share in self.wanted))
        self._used_levels_m = set[float]()

    @staticmethod
    def prepare(assets: AssetPool, task: TaskConfig) -> AssetPool:
        return assets._replace(pool=for_piling(assets.pool))

    @staticmethod
    def network(config: Config) -> ActorCritic:
        if config.env.observation == "full":
            raise UserError("the paper's network chooses no face; drop --preset paper, or --arrangement")
        return CandidatePolicy(config.network)

    @staticmethod
    def training_defaults(config: Config) -> dict[str, Any]:
        return {
            "max_trials": 40,
            "total_timesteps": 32_000,
            "use_curriculum": False,
            "num_envs": 32,
            "gamma": 0.5,
            "gae_lambda": 0.3,
            "reward_scale": 0.005,
            "ent_coef": 0.02,
            "update_epochs": 3,
            "learning_rate": 2e-3,
            "eval_episodes": 48,
            "eval_share": 1.0,
        }

    def observer(self, task: TaskConfig, config: EnvConfig, has_walls: bool) -> Observer:
        return CandidateObserver(config, self.rng, can_stack=self.wanted.raised > 0, lacking=lambda: self._lacking)

    def order(self, items: Sequence[ObjectAsset], is_crowded: bool) -> Sequence[int]:
        """Mostly the large and heavy first, as people pile things. The noise lets either of two alike be on top."""
        bulks = [faces_of(item)[0].area_m2 * math.sqrt(item.mass_kg) for item in items]
        return np.argsort(-np.log(bulks) + self.rng.normal(0, 0.4, len(items))).tolist()

    def region(self, region: Region, level: Level, item: ObjectAsset, placed: list[Placement]) -> Region:
        """From the level up to where the object clears all that is placed, whichever way it is turned."""
        top_m = max((pose.position[2] + other.reach_m - level.height_m for other, pose in placed), default=0.0)
        half_height_m = (max(top_m, 0.0) + item.reach_m) / 2 + 0.01
        return dataclasses.replace(
            region,
            centre=np.array([*region.centre[:2], level.height_m + half_height_m]),
            half_extents=np.array([*region.half_extents[:2], half_height_m]),
        )

    def release_pose(self, region: Region, item: ObjectAsset, action: np.ndarray) -> Pose:
        faces, yaw = faces_of(item), region.yaw + 2 * math.pi * float(action[3])
        face = faces[min(int(action[4] * len(faces)), len(faces) - 1)]
        position = region.centre + turn(region.yaw) @ ((2 * action[:3] - 1) * region.half_extents)
        turned = Pose(tuple(position.tolist()), (0.0, 0.0, math.sin(yaw / 2), math.cos(yaw / 2)))
        return turned.then(Pose((0.0, 0.0, 0.0), face.quaternion_xyzw))

    def radius_m(self, item: ObjectAsset) -> float:
        """Any face can be down, and the object can slide or tumble."""
        return math.hypot(*item.half_extents) + _SLIDE_M

    def accepts(self, item: ObjectAsset, attempt: Attempt, level: Level) -> bool:
        """Each object but the first on its level must touch another."""
        is_in_place = lift_m(item, attempt.pose, level) <= RAISED_M or self.may_rest_on_others(item, attempt, level)
        return is_in_place and (attempt.touches or level.height_m not in self._used_levels_m)

    def may_rest_on_others(self, item: ObjectAsset, attempt: Attempt, level: Level) -> bool:
        return False

    def add(self, item: ObjectAsset, pose: Pose, level: Level) -> float:
        """A raised or a tipped object earns a bonus while the scene lacks one, and a penalty after that.

        Nobody builds towers or turns plates over to make a mess, so those earn less.
        """
        is_raised, uprightness = lift_m(item, pose, level) > RAISED_M, pose.rotation[2] @ item.body_from_source[:, 2]
        kinds = is_raised, uprightness < UPRIGHT
        urgency = 1 + _URGENCY * min(self._lacking.raised / self.left, 1)
        signs, self.left = np.where(np.greater(self._lacking, 0.5), (urgency, 1), -1), self.left - 1
        self._lacking = Mix(*np.subtract(self._lacking, kinds).tolist())
        self._used_levels_m.add(level.height_m)
        towering = is_raised * min(((pose.position[2] - level.height_m) / _TOWER_M) ** 2, 2.5)
        return 1 + _BONUS * float(signs @ kinds - towering - _OVERTURNED * (uprightness < -UPRIGHT))


def lift_m(item: ObjectAsset, pose: Pose, level: Level) -> float:
    """How far the object's lowest point is above the level."""
    return float(pose.apply(item.prepared_hull)[:, 2].min() - level.height_m - MARGIN_M)
