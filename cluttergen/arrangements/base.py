"""What an arrangement decides, and the registry that finds one by its name."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from cluttergen.assets.furniture.levels import Level
from cluttergen.assets.object_asset import ObjectAsset
from cluttergen.assets.pool import AssetPool
from cluttergen.assets.poses import Pose
from cluttergen.config import Config, EnvConfig, TaskConfig
from cluttergen.sim.world import World
from cluttergen.task.attempt import Attempt
from cluttergen.task.observations import Observer
from cluttergen.task.region import Placement, Region
from common.envs.base import Observation
from common.errors import UserError
from common.model import ActorCritic
from common.registry import Registry

PRETRAINED = Path(__file__).parents[1] / "pretrained"

Baseline = Callable[[Observation], Tensor]


class Arrangement:
    """The class names the simulation, the observer and the network. An instance is the rules of one scene."""

    action_size: ClassVar[int]
    world: ClassVar[type[World]]
    """Its `attempt` says when one object has settled, and its `settled_scene` when a whole scene has."""
    shipped_policy: ClassVar[Path | None] = None
    """Without one, actions are uniformly random unless a checkpoint is given."""
    baselines: ClassVar[Mapping[str, Baseline]] = {}
    """What `--policy` can name, beside `random`."""
    keeps_inside: ClassVar[bool] = False
    """Whether objects stay within the support's outline even without `--keep-inside`."""
    scenes_per_batch: ClassVar[int] = 16
    """`generate` makes so many scenes together, so that the network runs once for all of them."""
    trained_with: ClassVar[Sequence[str]] = ()
    """The arrangements that `train --variety` mixes, if not just this one."""
    log_density_std: ClassVar[float] = 0.0
    """How much `train --variety` varies its objects' densities."""

    def __init__(self, count: int, rng: np.random.Generator) -> None:
        self.count, self.left, self.rng = count, count, rng
        """The scene's objects in all, those that are not placed yet, and the episode's random generator."""

    @staticmethod
    def prepare(assets: AssetPool, task: TaskConfig) -> AssetPool:
        """The objects and supports with the collision shapes that it needs. Preparing them twice changes nothing."""
        return assets._replace(pool=[item.for_physics(task.physics) for item in assets.pool])

    @staticmethod
    def network(config: Config) -> ActorCritic:
        """A new policy. Arrangements that inherit the same `network` can use each other's checkpoints."""
        raise UserError(f"--arrangement {config.task.arrangement} has no policy to train; use cluttergen.generate")

    @staticmethod
    def training_defaults(config: Config) -> dict[str, Any]:
        """Settings that suit it better than the preset's."""
        return {}

    def observer(self, task: TaskConfig, config: EnvConfig, has_walls: bool) -> Observer:
        """What makes this scene's observations."""
        return Observer()

    def order(self, items: Sequence[ObjectAsset], is_crowded: bool) -> Sequence[int]:
        """The order in which to place shuffled objects. `is_crowded` says that an earlier try ran out of room."""
        return sorted(range(len(items)), key=lambda index: -items[index].radius * is_crowded)

    def region(self, region: Region, level: Level, item: ObjectAsset, placed: list[Placement]) -> Region:
        """The box that an action spans, given the support's own."""
        return region

    def release_pose(self, region: Region, item: ObjectAsset, action: np.ndarray) -> Pose:
        """Where an action puts the object."""
        return region.release_pose(item, action)

    def radius_m(self, item: ObjectAsset) -> float:
        """The radius, seen from above, within which the object stays as it settles."""
        return item.radius

    def accepts(self, item: ObjectAsset, attempt: Attempt, level: Level) -> bool:
        """Whether an object that has settled counts as placed."""
        return True

    def add(self, item: ObjectAsset, pose: Pose, level: Level) -> float:
        """Count a placed object. Returns its reward, in units of `--reward-pobj`."""
        self.left -= 1
        return 1 if self.left else self.count


ARRANGEMENTS = Registry[type[Arrangement]]("arrangement", "cluttergen.arrangements")
register = ARRANGEMENTS.register
