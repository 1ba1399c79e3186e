"""The two-camera policy."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from common.distributions import Distribution, SquashedGaussian
from common.envs.base import Observation
from common.model import ActorCritic, Prediction, channels_last, mlp, orthogonal
from common.normalizer import Normalizer
from stack_cube.config import Config
from stack_cube.expert import Expert
from stack_cube.robot.control import ACTION_SIZES
from stack_cube.task import OFFSETS, STATE_SIZE, TRUTH_SIZE

CAMERAS = ("base_rgb", "wrist_rgb")
_LARGEST_LABEL = 0.98
"""The expert's full steps would lie at infinity before the tanh."""


class Tower(nn.Module):
    """Three small convolutions on one camera's uint8 pictures [B, size, size, 3]."""

    size = 128

    def __init__(self, image_size: int) -> None:
        super().__init__()
        # The first convolution has patches that do not overlap, so it is a matrix product, which a CPU does far faster.
        self.patches = orthogonal(nn.Linear(4 * 4 * 3, 32))
        convolutions = [orthogonal(nn.Conv2d(inputs, outputs, 3, 2, 1)) for inputs, outputs in ((32, 48), (48, 64))]
        self.convolutions = nn.Sequential(convolutions[0], nn.ReLU(), convolutions[1], nn.ReLU())
        channels_last(self.convolutions)
        self._side = image_size // 4
        features = 64 * ((self._side + 3) // 4) ** 2
        self.summary = nn.Sequential(orthogonal(nn.Linear(features, self.size)), nn.LayerNorm(self.size), nn.ReLU())

    def forward(self, pictures: Tensor) -> Tensor:
        side, device = self._side, pictures.device.type
        patches = pictures[:, : 4 * side, : 4 * side].reshape(-1, side, 4, side, 12).transpose(2, 3).flatten(3)
        precision = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else torch.float32
        grid = self.patches(patches.to(precision).sub_(128).div_(64)).relu_()
        return self.summary(self.convolutions(grid.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).flatten(1))


class CameraPolicy(ActorCritic):
    """The actor reads the cameras and `state`. The critic, which only training uses, reads `truth` instead of pictures.

    While it has a `teacher`, PPO also minimises the loss of imitating that.
    """

    def __init__(self, config: Config) -> None:
        super().__init__()
        self._offset_loss, self._imitation_loss = config.network.offset_loss, config.warm_start.imitation_loss
        self.teacher: Expert | None = None
        self.towers = nn.ModuleList(Tower(config.task.image_size) for _ in CAMERAS)
        self.normalizer = Normalizer("state", STATE_SIZE, min_std=1e-3)
        self.truth_normalizer = Normalizer("truth", TRUTH_SIZE, min_std=1e-3)
        self.state = mlp([STATE_SIZE, 128], output_gain=2**0.5)
        self.trunk = mlp([len(CAMERAS) * Tower.size + 128, 256, 256], output_gain=2**0.5)
        self.offsets = orthogonal(nn.Linear(256, OFFSETS.stop), 0.1)
        self.actor = mlp([256, 128, ACTION_SIZES[config.task.control_mode]], output_gain=0.01)
        self.log_std = nn.Parameter(
            torch.full((ACTION_SIZES[config.task.control_mode],), config.network.initial_log_std)
        )
        self.critic = mlp([STATE_SIZE + TRUTH_SIZE, 128, 128, 1])

    def distribution(self, obs: Observation) -> Distribution:
        return SquashedGaussian(self._look(obs)[0], self.log_std)

    def forward(self, obs: Observation) -> Prediction:
        mean, offsets = self._look(obs)
        extra_loss = None
        if torch.is_grad_enabled():
            extra_loss = self._offset_loss * _offset_error(offsets, obs)
            if self.teacher is not None:
                extra_loss = extra_loss + self._imitation_loss * _action_error(mean, self.label(obs))
        return Prediction(SquashedGaussian(mean, self.log_std), self.value(obs), extra_loss)

    def value(self, obs: Observation) -> Tensor:
        return self.critic(torch.cat([self.normalizer(obs["state"]), self.truth_normalizer(obs["truth"])], 1))[:, 0]

    def label(self, obs: Observation) -> Tensor:
        """The teacher's actions, before the tanh."""
        assert self.teacher is not None
        with torch.autocast(obs["state"].device.type, enabled=False):
            return torch.atanh(_LARGEST_LABEL * self.teacher(obs))

    def imitation_losses(self, frames: Observation) -> dict[str, Tensor]:
        """For observations with a `label` and a `return`. The critic learns too, so that PPO starts with a good one."""
        mean, offsets = self._look(frames)
        terms = {
            "action_loss": _action_error(mean, frames["label"]),
            "offset_loss": _offset_error(offsets, frames),
            "value_loss": functional.smooth_l1_loss(self.value(frames).float(), frames["return"]),
        }
        return terms | {
            "loss": terms["action_loss"] + self._offset_loss * terms["offset_loss"] + 0.1 * terms["value_loss"]
        }

    def _look(self, obs: Observation) -> tuple[Tensor, Tensor]:
        """The actions' mean before the tanh, and the cubes' offsets as the policy sees them."""
        seen = [tower(obs[camera]) for tower, camera in zip(self.towers, CAMERAS, strict=True)]
        features = self.trunk(torch.cat([*seen, self.state(self.normalizer(obs["state"])).relu()], 1)).relu()
        return self.actor(features).float(), self.offsets(features).float()


def _action_error(mean: Tensor, label: Tensor) -> Tensor:
    """Absolute, so that where the expert could go either way the policy picks one, and not their middle."""
    return functional.smooth_l1_loss(mean, label, beta=0.2)


def _offset_error(offsets: Tensor, obs: Observation) -> Tensor:
    return functional.smooth_l1_loss(offsets, obs["truth"][:, OFFSETS], beta=0.2)
