"""Supervised training of a rig's perception, on drawn images whose keypoints are known."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from common.envs.base import Observation, VecEnv, concatenate
from common.logs.metrics import Metrics
from common.model import to_device
from common.optimizer import Optimizer
from common.supervised import Replay, Schedule, SupervisedStage
from stack_cube.assets.chain import HAND
from stack_cube.config import Config
from stack_cube.models.rig.keypoints import PLACE
from stack_cube.models.rig.perception import Perception
from stack_cube.sim.desk.servos import random_zero_errors

_FRAMES, _DETECTIONS, _DETECTION_BATCH, _USES_PER_FRAME = 6000, 50_000, 128, 2
_SCHEDULE = Schedule(warm_up=0.01, decay_from=0.4)
_KEYPOINT_WEIGHTS = {"heatmap": 1.0, "place": 4.0, "spread": 0.1, "size": 1.0, "yaw": 2.0}
_OTHER_WEIGHTS = {"identity": 2.0, "position": 1.0, "uncertainty": 0.2, "fused_yaw": 0.5}


class PerceptionStage:
    """Trains `perception` between rollouts, on images that the `envs` draw of their earlier scenes."""

    def __init__(self, perception: Perception, envs: VecEnv, config: Config, seed: int) -> None:
        self._perception, self._envs, self._settings = perception, envs, config.real_arm
        self.optimizer = Optimizer(
            perception.parameters(), self._settings.perception_lr, 5.0, name=config.ppo.optimizer
        )
        sampling = Replay(_FRAMES), self._settings.perception_batch_size, _USES_PER_FRAME
        self._stage = SupervisedStage(self.optimizer, self._losses, _SCHEDULE, *sampling, torch.device("cpu"))
        self._detections, self._rng = Replay(_DETECTIONS), np.random.default_rng(seed)

    def learn(self, steps: int, progress: float) -> Metrics:
        frames = concatenate(
            self._envs.call("draw_frames", self._settings.perception_frames * steps / self._envs.num_envs)
        )
        self._stage.replay.add(frames)
        self._perception.train()
        metrics = self._stage.learn(len(frames["images"]), progress)
        return {name.replace("supervised", "perception"): value for name, value in metrics.items()}

    def _losses(self, batch: Observation) -> dict[str, Tensor]:
        perception, device = self._perception, next(self._perception.parameters()).device
        images, labels = batch["images"].to(device), batch["keypoints"].to(device)
        base, wrist = (perception.detectors[view].losses(images[:, view], labels[:, view]) for view in range(2))
        losses = {name: (base[0][name] + wrist[0][name]) / 2 for name in _KEYPOINT_WEIGHTS}
        losses["identity"] = self._identity_loss(images, labels, torch.stack([base[2], wrist[2]], 1), batch)
        # Triangulation is cheap, so it learns from many earlier detections, each time with other joint errors.
        kept = {name: batch[name] for name in ("angles", "motion", "offsets", "turn")}
        self._detections.add(kept | {"detections": torch.stack([base[1], wrist[1]], 1).cpu()})
        earlier = self._detections.sample(_DETECTION_BATCH)
        mistiming = 0.5 * torch.randn(_DETECTION_BATCH, 1) * earlier.pop("motion")
        earlier["angles"] += mistiming + torch.from_numpy(random_zero_errors(self._rng, _DETECTION_BATCH))
        losses |= perception.triangulation.losses(**to_device(earlier, device))
        weights = _KEYPOINT_WEIGHTS | _OTHER_WEIGHTS
        return losses | {"loss": torch.stack([weight * losses[name] for name, weight in weights.items()]).sum()}

    def _identity_loss(self, images: Tensor, labels: Tensor, places: Tensor, batch: Observation) -> Tensor:
        """The verifier learns from each object that is in view, and from the detector's likeliest mistakes."""
        verifier, triangulation = self._perception.verifier, self._perception.triangulation
        poses = triangulation.pinholes.poses(triangulation.chain(batch["angles"].to(images.device))[:, HAND])
        radii = triangulation.pinholes.on_level(poses, places, batch["heights_m"].to(images.device))[1]
        in_view = (labels[:, :, :2, PLACE].abs().amax(3) < 1).float()
        answers, weights = (torch.stack([in_view, in_view * 0 + other], 3) for other in (0, 1))
        return functional.binary_cross_entropy_with_logits(verifier(images, places, radii), answers, weights)
