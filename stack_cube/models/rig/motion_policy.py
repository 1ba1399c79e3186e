"""The network that chooses a real arm's motion from its estimate of the objects, and judges when it is done."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from common.distributions import Distribution, SquashedGaussian
from common.envs.base import Observation
from common.model import Prediction, SeparateActorCritic, mlp
from common.normalizer import Normalizer
from stack_cube.config import Config
from stack_cube.models.student import Student
from stack_cube.task.control import ACTION_SIZES
from stack_cube.task.rules import GRASPING, STATE_SIZE, TRUTH_SIZE

_SENSED_SIZE, _OBJECTS_SIZE = 50, 9


class MotionPolicy(Student, SeparateActorCritic):
    """The actor and the judges read what `LearnedMotion.sense` gives. Only the critic reads the true state."""

    backs_away: Tensor
    """The share of successes that would last without the hand, as a tower does and a lifted object does not."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        actions = ACTION_SIZES["top_down"]
        self.normalizer = Normalizer("sensed", _SENSED_SIZE, min_std=1e-3)
        self.objects_normalizer = Normalizer("objects", _OBJECTS_SIZE, min_std=5e-3)
        self.state_normalizer = Normalizer("state", STATE_SIZE, min_std=1e-3)
        self.truth_normalizer = Normalizer("truth", TRUTH_SIZE, min_std=1e-2)
        self.actor = mlp([_SENSED_SIZE, 192, 192, actions], nn.ELU, output_gain=0.01)
        self.critic = mlp([_SENSED_SIZE + STATE_SIZE + TRUTH_SIZE, 128, 128, 1], nn.ELU)
        self.success_judge, self.lasting_judge = (mlp([size, 48, 48, 1]) for size in (_SENSED_SIZE, _OBJECTS_SIZE))
        self.log_std = nn.Parameter(torch.full((actions,), config.network.initial_log_std))
        self.register_buffer("backs_away", torch.ones(()))

    def distribution(self, obs: Observation) -> Distribution:
        return SquashedGaussian(self._mean(obs), self.log_std)

    def value(self, obs: Observation) -> Tensor:
        known = self.normalizer(obs["sensed"]), self.state_normalizer(obs["state"]), self.truth_normalizer(obs["truth"])
        return self.critic(torch.cat(known, 1))[:, 0]

    def judge(self, obs: Observation) -> Tensor:
        """Logits [B, 2]: that the task is done, and that it would be with the hand away."""
        succeeds = self.success_judge(self.normalizer(obs["sensed"]))
        return torch.cat([succeeds, self.lasting_judge(self.objects_normalizer(obs["objects"]))], 1)

    def forward(self, obs: Observation) -> Prediction:
        mean = self._mean(obs)
        extra_loss = self._judging_loss(obs) + self.imitation_term(mean, obs) if torch.is_grad_enabled() else None
        return Prediction(SquashedGaussian(mean, self.log_std), self.value(obs), extra_loss)

    def imitation_losses(self, frames: Observation) -> dict[str, Tensor]:
        losses = self.student_losses(self._mean(frames), self.value(frames), frames)
        judging_loss = self._judging_loss(frames)
        return losses | {"loss": losses["loss"] + judging_loss, "judging_loss": judging_loss}

    def update_normalizers(self, obs: Observation) -> None:
        super().update_normalizers(obs)
        if obs["success"].any():
            self.backs_away.lerp_(obs["lasts"][obs["success"]].float().mean().to(self.backs_away), 0.3)

    def _mean(self, obs: Observation) -> Tensor:
        return self.actor(self.normalizer(obs["sensed"]))

    def _judging_loss(self, obs: Observation) -> Tensor:
        # An object in the hand can hang just where it would lie if the task were done.
        is_free = 1 - obs["truth"][:, GRASPING]
        labels, weights = torch.stack([obs["success"], obs["lasts"]], 1), torch.stack([1 + 0 * is_free, is_free], 1)
        return functional.binary_cross_entropy_with_logits(self.judge(obs), labels.float(), weights)
