"""Who places which objects, as the flags of `evaluate` and `generate` say."""

from dataclasses import dataclass
from typing import Any, Self

from torch import Tensor

from cluttergen.baselines import BASELINES
from cluttergen.config import FAST, PROJECT, BaselineConfig, Config
from cluttergen.items import Item
from cluttergen.models import ScenePolicy
from cluttergen.policy import Policy, saved_pool
from cluttergen.preparation import load_pool
from common.checkpoint import load_checkpoint
from common.envs.base import Observation


@dataclass(frozen=True)
class Placer:
    config: Config
    pool: list[Item]
    policy: ScenePolicy | str
    """A network, or the name of a baseline."""

    @classmethod
    def from_settings(cls, settings: dict[str, Any]) -> Self:
        """The task is the checkpoint's, but for what `settings` change. A baseline needs no checkpoint."""
        name, source = settings.get("policy", BaselineConfig().policy), settings.get("checkpoint")
        checkpoint = load_checkpoint(source, PROJECT) if name == "learned" or source else None
        trained = (checkpoint.settings(FAST) if checkpoint else FAST).replace(rendering=False, num_workers=None)
        changeable = trained.task.flat() | trained.workers.flat()
        config = trained.replace(**{key: value for key, value in settings.items() if key in changeable})
        other_files = settings.keys() & {"objects", "units", "up_axis"}
        pool = saved_pool(checkpoint) if checkpoint and not other_files else load_pool(config.task)
        return cls(config, pool, Policy(checkpoint).model if checkpoint and name == "learned" else name)

    def act(self, obs: Observation, deterministic: bool = False) -> Tensor:
        return BASELINES[self.policy](obs) if isinstance(self.policy, str) else self.policy.act(obs, deterministic)
