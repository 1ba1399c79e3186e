"""`spread`, the paper's task: objects stand apart, as they rest."""

from typing import Any, ClassVar

from cluttergen.arrangements.base import PRETRAINED, Arrangement, register
from cluttergen.config import Config, EnvConfig, TaskConfig
from cluttergen.models.baselines import free_spot, rejection_sampling
from cluttergen.models.grid_policy import GridPolicy
from cluttergen.models.paper_policy import PaperPolicy
from cluttergen.sim.world import World
from cluttergen.task.observations import ACTION_SIZE, CompactObserver, FullObserver, Observer, history_shape
from common.model import ActorCritic


@register("spread")
class Spread(Arrangement):
    """An action in [0, 1]⁴ is the centre of the object's bounding box in the region, and its yaw."""

    action_size = ACTION_SIZE
    world = World
    shipped_policy = PRETRAINED / "policy.pt"
    baselines: ClassVar = {"rrs": rejection_sampling, "free_spot": free_spot}

    @staticmethod
    def network(config: Config) -> ActorCritic:
        if config.env.observation == "full":
            return PaperPolicy(config.network, history_shape(config.task, config.env))
        return GridPolicy(config.network, config.env.grid_cells)

    @staticmethod
    def training_defaults(config: Config) -> dict[str, Any]:
        if config.env.observation == "full":
            return {"max_trials": 2} if config.env.short_memory else {}  # As in the original's ablation.
        # Each scan comes to rest only from its own narrow band of heights, which the policy must find and keep to.
        return {"drop_range_m": 0.0025, "ent_coef": 0.005} if config.task.physics == "source" else {}

    def observer(self, task: TaskConfig, config: EnvConfig, has_walls: bool) -> Observer:
        return FullObserver(task, config) if config.observation == "full" else CompactObserver(task, config, has_walls)
