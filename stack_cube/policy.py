"""A trained policy, for `StackCubeSO101-v0`."""

from typing import Any

import torch
from torch import Tensor

from common.checkpoint import Checkpoint, load_weights
from common.envs.base import Observation
from stack_cube.assets.arm_model import ArmModel
from stack_cube.config import FAST
from stack_cube.models.camera_policy import CameraPolicy


class Policy:
    """Call it with an observation for its actions, both batched. `env_kwargs` make the env that it was trained on."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        config = checkpoint.settings(FAST)
        self.model = CameraPolicy(config)
        load_weights(self.model, checkpoint.policy["model"])
        urdf = None if config.task.robot_urdf is None else saved_arm(checkpoint)
        self.env_kwargs: dict[str, Any] = config.task.flat() | {"robot_urdf": urdf, "obs_mode": config.network.obs_mode}

    def __call__(self, obs: Observation, deterministic: bool = True) -> Tensor:
        """Actions in [-1, 1], from the groups in `model.inputs` alone."""
        sensed = {name: torch.as_tensor(obs[name]) for name in self.model.inputs}
        return self.model.act(sensed, deterministic)


def saved_arm(checkpoint: Checkpoint) -> ArmModel:
    return ArmModel(checkpoint.policy["arm"])
