"""A trained policy, for `ClutterGen-v0`."""

import numpy as np

from cluttergen.assets.pool import AssetPool
from cluttergen.config import FAST
from cluttergen.env import env_kwargs
from cluttergen.models.factory import build_model
from common.checkpoint import Checkpoint, load_weights
from common.envs.base import stack_arrays


class Policy:
    """Call it with an observation for an action. `env_kwargs` make the env that it was trained on."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        config = checkpoint.settings(FAST).replace(rendering=False)
        self.env_kwargs = env_kwargs(config, AssetPool.from_state(checkpoint.policy))
        self.model = build_model(config)
        load_weights(self.model, checkpoint.policy["model"])

    def __call__(self, obs: dict[str, np.ndarray], deterministic: bool = False) -> np.ndarray:
        return self.model.act(stack_arrays([obs]), deterministic)[0].numpy()
