"""The camera policy."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from common.distributions import Distribution, SquashedGaussian
from common.envs.base import Observation
from common.model import Prediction, mlp, orthogonal
from common.normalizer import Normalizer
from stack_cube.config import Config
from stack_cube.models.encoders import NatureCNN, SmallEncoder
from stack_cube.models.student import Student
from stack_cube.task.camera_views import POLICY_VIEWS, Cameras, described
from stack_cube.task.control import ACTION_SIZES
from stack_cube.task.rules import OFFSETS, STATE_SIZE, TRUTH_SIZE

CAMERAS = ("base_rgb", "wrist_rgb")
"""The built-in tasks' images."""
_RELU_GAIN = 2**0.5


class CameraPolicy(Student):
    """The actor reads the cameras and, by default, `state`. `inputs` names those groups.

    The original's critic shares its features. Ours, which only training uses, reads `truth` instead of images.
    """

    def __init__(self, config: Config, cameras: Cameras | None = None) -> None:
        super().__init__(config)
        self.cameras = cameras or described(POLICY_VIEWS, config.task.image_size)
        self._offset_loss = config.network.offset_loss
        self._is_original, actions = config.network.architecture == "nature", ACTION_SIZES[config.task.control_mode]
        encoder = NatureCNN if self._is_original else SmallEncoder
        self.encoders = nn.ModuleList(encoder(camera["size"]) for camera in self.cameras.values())
        self.normalizer = Normalizer("state", STATE_SIZE, min_std=1e-3)
        self.truth_normalizer = Normalizer("truth", TRUTH_SIZE, min_std=1e-3)
        self._known = [self.normalizer] * config.network.include_state
        self._known += [self.truth_normalizer] * (config.network.obs_mode == "rgb+state")
        self.inputs = (*self.cameras, *(normalizer.group for normalizer in self._known))
        if self._known:
            layer = nn.Linear(sum(len(known.mean) for known in self._known), encoder.size)
            self.state = nn.Sequential(layer if self._is_original else orthogonal(layer))
        size = (len(self.cameras) + bool(self._known)) * encoder.size
        if self._is_original:
            self.trunk = nn.Sequential()
            self.actor = mlp([size, 512, actions], output_gain=0.01 * _RELU_GAIN)
            self.critic = mlp([size, 512, 1], output_gain=_RELU_GAIN)
        else:
            self.trunk, size = mlp([size, 256, 256], output_gain=_RELU_GAIN), 256
            self.actor = mlp([size, 128, actions], output_gain=0.01)
            self.critic = mlp([STATE_SIZE + TRUTH_SIZE, 128, 128, 1])
        self.offsets = orthogonal(nn.Linear(size, OFFSETS.stop), 0.1)
        self.log_std = nn.Parameter(torch.full((actions,), config.network.initial_log_std))

    def distribution(self, obs: Observation) -> Distribution:
        return SquashedGaussian(self.actor(self._encode(obs)), self.log_std)

    def forward(self, obs: Observation) -> Prediction:
        features, extra_loss = self._encode(obs), None
        mean = self.actor(features).float()
        if torch.is_grad_enabled():
            extra_loss = self._offset_loss * self._offset_error(features, obs) + self.imitation_term(mean, obs)
        return Prediction(SquashedGaussian(mean, self.log_std), self._value(features, obs), extra_loss)

    def imitation_losses(self, frames: Observation) -> dict[str, Tensor]:
        features = self._encode(frames)
        losses = self.student_losses(self.actor(features), self._value(features, frames), frames)
        offset_loss = self._offset_error(features, frames)
        return losses | {"loss": losses["loss"] + self._offset_loss * offset_loss, "offset_loss": offset_loss}

    def _encode(self, obs: Observation) -> Tensor:
        seen = [encoder(obs[camera]) for encoder, camera in zip(self.encoders, self.cameras, strict=True)]
        if self._known:
            seen.append(self.state(torch.cat([known(obs[known.group]) for known in self._known], 1)).relu())
        return self.trunk(torch.cat(seen, 1)).relu()

    def _value(self, features: Tensor, obs: Observation) -> Tensor:
        if not self._is_original:
            features = torch.cat([self.normalizer(obs["state"]), self.truth_normalizer(obs["truth"])], 1)
        return self.critic(features)[:, 0]

    def _offset_error(self, features: Tensor, obs: Observation) -> Tensor:
        """The auxiliary loss for predicting the objects' offsets from the tool."""
        return functional.smooth_l1_loss(self.offsets(features).float(), obs["truth"][:, OFFSETS], beta=0.2)
