"""Building a policy, and running a trained one in `ClutterGen-v0`."""

import numpy as np

from cluttergen.arrangements import ARRANGEMENTS
from cluttergen.assets.pool import AssetPool
from cluttergen.config import FAST, Config
from cluttergen.env import env_kwargs
from cluttergen.models.uniform_policy import UniformPolicy
from common.checkpoint import Checkpoint, load_weights
from common.envs.base import stack_arrays
from common.model import ActorCritic
from common.registry import bare_name


class Policy:
    """Call it with an observation for an action. `env_kwargs` make the env that it was trained on."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        config = trained_config(checkpoint).replace(rendering=False)
        self.env_kwargs = env_kwargs(config, AssetPool.from_state(checkpoint.policy))
        self.model = build_model(config)
        load_weights(self.model, checkpoint.policy["model"])

    def __call__(self, obs: dict[str, np.ndarray], deterministic: bool = False) -> np.ndarray:
        return self.model.act(stack_arrays([obs]), deterministic)[0].numpy()


def build_model(config: Config) -> ActorCritic:
    arrangement = ARRANGEMENTS[config.task.arrangement]
    return UniformPolicy(arrangement.action_size) if config.network.random_policy else arrangement.network(config)


def trained_config(checkpoint: Checkpoint) -> Config:
    """Its settings. A user's arrangement must be registered already, since a checkpoint never makes us import code."""
    config = checkpoint.settings(FAST)
    return config.replace(arrangement=ARRANGEMENTS.reference(bare_name(config.task.arrangement)))
