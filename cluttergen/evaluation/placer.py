"""Build the policy and the object pool from the flags of `evaluate` and `generate`."""

import functools
from dataclasses import dataclass
from typing import Any, Self

from torch import Tensor

from cluttergen.arrangements import ARRANGEMENTS, Arrangement
from cluttergen.arrangements.base import Baseline
from cluttergen.assets.pool import AssetPool
from cluttergen.assets.preparation import load_pool
from cluttergen.assets.supports import load_supports
from cluttergen.config import FAST, PROJECT, BaselineConfig, Config
from cluttergen.models import baselines
from cluttergen.policy import build_model, trained_config
from common.checkpoint import load_checkpoint, load_weights
from common.envs.base import Observation
from common.errors import UserError
from common.evaluation import seeded_sampling
from common.model import ActorCritic
from common.storage.files import content_hash

_NETWORKS = ("learned", "untrained")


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
        if "arrangement" in settings:
            settings = settings | {"arrangement": ARRANGEMENTS.reference(settings["arrangement"])}
        trained = FAST.replace(arrangement=settings.get("arrangement", FAST.task.arrangement))
        named = ARRANGEMENTS[trained.task.arrangement]
        source = source or (named.shipped_policy if name == "learned" else None)
        checkpoint = load_checkpoint(source, PROJECT) if source else None
        name = "random" if name == "learned" and checkpoint is None else name
        trained = trained_config(checkpoint) if checkpoint else trained.replace(**named.training_defaults(trained))
        changes = {key: value for key, value in settings.items() if key in trained.task.flat() | trained.workers.flat()}
        fresh: dict[str, Any] = {"rendering": False, "num_workers": None}
        if "table_half_extents" in changes:
            fresh["support"] = None
        if changes.keys() & {"support", "table_half_extents"}:
            fresh["support_joints"] = ()
        if "objects" in changes:
            # These described the checkpoint's files.
            fresh |= {"units": FAST.task.units, "up_axis": None}
        if name not in _NETWORKS:
            fresh |= FAST.env.flat() | FAST.network.flat()
        config = trained.replace(**fresh | changes)
        arrangement = ARRANGEMENTS[config.task.arrangement]
        if arrangement.network is not ARRANGEMENTS[trained.task.arrangement].network:
            raise UserError(
                f"the checkpoint was trained for --arrangement {trained.task.arrangement}, and cannot serve "
                f"{config.task.arrangement}; drop --checkpoint, or train with that arrangement"
            )
        if name not in (choices := [*_NETWORKS, *_baselines(arrangement)]):
            raise UserError(
                f"--policy {name} does not serve --arrangement {config.task.arrangement}; choose {', '.join(choices)}"
            )

        saved = AssetPool.from_state(checkpoint.policy) if checkpoint else None
        before, after = trained.task.flat(), config.task.flat()
        # A folder that is named again is read again: its files may have changed.
        changed = {key for key in after if after[key] != before[key]} | (changes.keys() & {"objects", "support"})
        pool = saved.pool if saved and not changed & {"objects", "units", "up_axis"} else load_pool(config.task)
        other_supports = changed & {"support", "support_region", "support_joints", "fixed_scene_only"}
        supports = saved.supports if saved and not other_supports else load_supports(config.task)
        assets = arrangement.prepare(AssetPool(pool, supports), config.task)
        if name not in _NETWORKS:
            return cls(config, assets, name)
        with seeded_sampling(0):
            model = build_model(config)
        if checkpoint and name == "learned":
            load_weights(model, checkpoint.policy["model"])
        return cls(config, assets, model)

    @property
    def arrangement(self) -> type[Arrangement]:
        return ARRANGEMENTS[self.config.task.arrangement]

    def fingerprint(self) -> str:
        """The baseline's name, or a hash of the network's weights."""
        if isinstance(self.policy, str):
            return self.policy
        return content_hash(*(weights.numpy().tobytes() for weights in self.policy.state_dict().values()))

    def act(self, obs: Observation, deterministic: bool = False) -> Tensor:
        if isinstance(self.policy, str):
            return _baselines(self.arrangement)[self.policy](obs)
        return self.policy.act(obs, deterministic)


def _baselines(arrangement: type[Arrangement]) -> dict[str, Baseline]:
    return {"random": functools.partial(baselines.random, action_size=arrangement.action_size), **arrangement.baselines}
