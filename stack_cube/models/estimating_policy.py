"""A camera policy in two parts: one estimates where the objects are, and the other acts on that estimate."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from common.distributions import Distribution, SquashedGaussian
from common.envs.base import Observation
from common.model import Prediction, mlp, orthogonal
from stack_cube.config import Config
from stack_cube.models.camera_policy import CameraPolicy
from stack_cube.task.camera_views import Cameras
from stack_cube.task.rules import GRASPING, OFFSETS, STATE_SIZE, TRUTH_SIZE

ESTIMATE = "estimate"
"""The group in which a rollout holds the estimate, in place of the images."""

_ESTIMATED = [*range(OFFSETS.stop), GRASPING]
_LARGEST_OFFSET = 5.0


class EstimatingPolicy(CameraPolicy):
    """The auxiliary loss alone trains the encoders, and PPO alone the actor.

    Were they trained together, each step for the encoders would change the actions, and use up PPO's trust region.
    """

    def __init__(self, config: Config, cameras: Cameras | None = None) -> None:
        super().__init__(config, cameras)
        self.offsets = orthogonal(nn.Linear(256, len(_ESTIMATED)), 0.1)
        self.actor = mlp([STATE_SIZE + len(_ESTIMATED) + 3, 256, 256, len(self.log_std)], nn.ELU, output_gain=0.01)
        self.critic = mlp([STATE_SIZE + TRUTH_SIZE + 3, 256, 256, 1], nn.ELU)

    def estimate(self, obs: Observation) -> Tensor:
        """[B, 9]: the first part of `truth`, and whether the object is held."""
        features = self._encode(obs).float()
        with torch.autocast(features.device.type, enabled=False):
            return self.offsets(features)

    def estimation_losses(self, frames: Observation) -> dict[str, Tensor]:
        return {"loss": functional.smooth_l1_loss(self.estimate(frames), frames["truth"][:, _ESTIMATED], beta=0.1)}

    def distribution(self, obs: Observation) -> Distribution:
        estimate = obs[ESTIMATE] if ESTIMATE in obs else self.estimate(obs)
        inputs = self.normalizer(obs["state"]), estimate, _object_to_goal(estimate)
        with torch.autocast(estimate.device.type, enabled=False):
            return SquashedGaussian(self.actor(torch.cat(inputs, 1)), self.log_std)

    def forward(self, obs: Observation) -> Prediction:
        inputs = self.normalizer(obs["state"]), self.truth_normalizer(obs["truth"]), _object_to_goal(obs["truth"])
        with torch.autocast(obs["state"].device.type, enabled=False):
            return Prediction(self.distribution(obs), self.critic(torch.cat(inputs, 1))[:, 0])


def _object_to_goal(offsets: Tensor) -> Tensor:
    """From the two offsets from the tool, and squashed as they are."""
    position, goal = offsets[:, :6].clamp(-_LARGEST_OFFSET, _LARGEST_OFFSET).sinh().chunk(2, 1)
    return torch.asinh(2 * (goal - position))


def make_policy(config: Config, cameras: Cameras | None = None) -> CameraPolicy:
    return (EstimatingPolicy if config.network.act_on_estimate else CameraPolicy)(config, cameras)
