"""Build the policy and the object pool from the flags of `evaluate` and `generate`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from torch import Tensor

from cluttergen.assets.pool import AssetPool
from cluttergen.assets.preparation import load_pool
from cluttergen.assets.supports import load_supports
from cluttergen.config import ARRANGING, FAST, PROJECT, BaselineConfig, Config
from cluttergen.models.baselines import ARRANGING_BASELINES, BASELINES
from cluttergen.models.factory import build_model
from common.checkpoint import load_checkpoint, load_weights
from common.envs.base import Observation
from common.errors import UserError
from common.evaluation import seeded_sampling
from common.model import ActorCritic
from common.storage.files import content_hash

SHIPPED_FOR_ARRANGEMENTS = Path(__file__).parents[1] / "pretrained" / "arranging_policy.pt"


@dataclass(frozen=True)
class Placer:
    config: Config
    assets: AssetPool
    policy: ActorCritic | str
    """A network, or the name of a baseline."""

    @classmethod
    def from_settings(cls, settings: dict[str, Any]) -> Self:
        """The task is the checkpoint's, but for what `settings` change. A baseline needs no checkpoint."""
        name, source = settings.get("policy", BaselineConfig().policy), settings.get("checkpoint")
        is_arranged = FAST.replace(arrangement=settings.get("arrangement", "spread")).task.is_arranged
        shipped = SHIPPED_FOR_ARRANGEMENTS if is_arranged else None
        checkpoint = load_checkpoint(source or shipped, PROJECT) if name == "learned" or source else None
        trained = checkpoint.settings(FAST) if checkpoint else FAST.replace(**ARRANGING if is_arranged else {})
        changes = {key: value for key, value in settings.items() if key in trained.task.flat() | trained.workers.flat()}
        fresh: dict[str, Any] = {"rendering": False, "num_workers": None}
        if "table_half_extents" in changes:
            fresh["support"] = None
        if changes.keys() & {"support", "table_half_extents"}:
            fresh["support_joints"] = ()
        if "objects" in changes:
            # These described the checkpoint's files.
            fresh |= {"units": FAST.task.units, "up_axis": None}
        if name in BASELINES:
            fresh |= FAST.env.flat() | FAST.network.flat()
        config = trained.replace(**fresh | changes)
        if checkpoint and config.task.is_arranged != trained.task.is_arranged:
            raise UserError(
                f"the checkpoint was trained for --arrangement {trained.task.arrangement}, and cannot serve "
                f"{config.task.arrangement}; drop --checkpoint, or train with that arrangement"
            )
        if name in BASELINES and config.task.is_arranged and name not in ARRANGING_BASELINES:
            raise UserError(f"--policy {name} keeps objects apart; use --arrangement spread, or --policy rrs")

        saved = AssetPool.from_state(checkpoint.policy) if checkpoint else None
        before, after = trained.task.flat(), config.task.flat()
        # A folder that is named again is read again: its files may have changed.
        changed = {key for key in after if after[key] != before[key]} | (changes.keys() & {"objects", "support"})
        pool = saved.pool if saved and not changed & {"objects", "units", "up_axis"} else load_pool(config.task)
        other_supports = changed & {"support", "support_region", "support_joints", "fixed_scene_only"}
        supports = saved.supports if saved and not other_supports else load_supports(config.task)
        assets = AssetPool(pool, supports).for_task(config.task)
        if name in BASELINES:
            return cls(config, assets, name)
        with seeded_sampling(0):
            model = build_model(config)
        if checkpoint and name == "learned":
            load_weights(model, checkpoint.policy["model"])
        return cls(config, assets, model)

    def fingerprint(self) -> str:
        """The baseline's name, or a hash of the network's weights."""
        if isinstance(self.policy, str):
            return self.policy
        return content_hash(*(weights.numpy().tobytes() for weights in self.policy.state_dict().values()))

    def act(self, obs: Observation, deterministic: bool = False) -> Tensor:
        if isinstance(self.policy, str):
            return (ARRANGING_BASELINES if self.config.task.is_arranged else BASELINES)[self.policy](obs)
        return self.policy.act(obs, deterministic)
