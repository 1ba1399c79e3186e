"""From keypoints in two images to the objects' places, on a rig whose cameras and joints are all a little off."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from common.model import mlp
from stack_cube.assets.chain import HAND, Chain, heading, register_constants, solve_3x3
from stack_cube.models.rig.keypoints import CONFIDENCE, DETECTION_SIZE, KEYPOINTS, PLACE, YAW
from stack_cube.models.rig.pinholes import Pinholes
from stack_cube.task.rig import Rig, RigObjects

_UNIT_M, _NEAR_M, _WIDTH = 0.01, 0.03, 128


class Estimate(NamedTuple):
    """Where the objects are relative to the hand, put into the base's frame by the joints' reported angles."""

    places: Tensor
    """[B, 2, 3]: the object's origin, and its goal on the target."""
    errors_m: Tensor
    """[B, 2]: their expected errors."""
    yaw: Tensor
    """[B, 2]: the cosine and the sine of the object's yaw times its symmetry. It is shorter the less sure it is."""
    confidence: Tensor
    """[B, 2]: the probability that a camera has found each object."""


class Triangulation(nn.Module):
    """Least squares on the two cameras' rays and the table's plane, with learned weights and a learned correction.

    A fingertip's place is known, so the distance by which its ray misses it shows how far off a camera is. The rays to
    the objects are shifted by that, which cancels most of the error just when it matters: with the hand near them.
    """

    identity: Tensor
    levels_m: Tensor

    def __init__(self, rig: Rig, chain: Chain, objects: RigObjects) -> None:
        super().__init__()
        self.chain, self.pinholes = chain, Pinholes(rig, objects)
        self._rise_m, self._symmetry = objects.rise_m, objects.object.symmetry
        levels_m = [[model.thickness_m / 2] for model in objects.both]
        register_constants(self, levels_m=levels_m, identity=torch.eye(3).tolist())
        self.encode = mlp([2 * KEYPOINTS * (DETECTION_SIZE + 3) + 19, _WIDTH, _WIDTH], nn.SiLU)
        self.weigh = mlp([_WIDTH, 2 * (6 + 4) + 2], output_gain=0.1)
        self.correct = mlp([_WIDTH + 6 + 12, _WIDTH, _WIDTH, 2 * 4], nn.SiLU, output_gain=0.1)

    def forward(self, detections: Tensor, angles: Tensor) -> Estimate:
        """`detections` [B, 2, 4, 7] are each camera's, and `angles` those reported when the images were taken."""
        frames = self.chain(angles)
        hand, tool = frames[:, HAND], self.chain.tool(frames)[:, None]
        cameras = self.pinholes.poses(hand)
        # From here on, points are relative to the tool. The axes of `rays` are scene, camera, keypoint and xyz.
        eyes = (cameras[..., :3, 3] - tool)[:, :, None]
        rays = functional.normalize(self.pinholes.rays(cameras, detections[..., PLACE]), dim=3)
        anchors = functional.pad(self.chain.fingertips(frames) - tool, (0, 0, 2, 0))[:, None]
        misses, confidence = _across(anchors - eyes, rays), detections[..., CONFIDENCE:]
        level, to_objects = self.levels_m - tool[..., 2:], rays[:, :, :2]
        on_table = (eyes + to_objects * (level[:, None] - eyes[..., 2:]) / to_objects[..., 2:].clamp(max=-0.1))[..., :2]
        seen = torch.cat([detections[..., :CONFIDENCE], _squashed(misses)], 3) * confidence
        pose = hand[:, :3, 0], hand[:, :3, 2], 20 * tool[:, 0] - 4.7 * self.identity[0], 4 * angles[:, 5:] - 1.4
        disagreement = (on_table[:, 0] - on_table[:, 1]) * confidence[:, :, :2].prod(1)
        parts = seen, confidence, *pose, _squashed(disagreement), _squashed(on_table[:, 1]), _squashed(level[:, 0])
        features = functional.silu(self.encode(torch.cat([part.flatten(1) for part in parts], 1)))
        trust, weights, yaw_weights = self.weigh(features).split([12, 8, 2], 1)

        # For each camera and object, how far to go by the fixed fingertip, by the moving one, or by the rig file alone.
        trust = trust.view(-1, 2, 2, 3).softmax(3)[..., :2] * confidence[:, :, None, 2:, 0]
        origins, rays, weights = (
            eyes + trust @ misses[:, :, 2:],
            rays[:, :, :2],
            (5 * weights.tanh()).exp().view(-1, 4, 2),
        )
        by_ray = weights[:, :2, :, None] * confidence[:, :, :2]
        by_table, by_hand = 0.2 * weights[:, 2, :, None] * self.identity[2], 0.005 * weights[:, 3, :, None]
        normal = (by_ray[..., None] * (self.identity - rays[..., None] * rays[..., None, :])).sum(1)
        normal = normal + (by_table + by_hand + 1e-4 * by_ray.sum(1))[..., None] * self.identity
        places = solve_3x3(normal, (by_ray * _across(origins, rays)).sum(1) + by_table * level)
        residuals = _squashed(_across(origins - places[:, None], rays)) * confidence[:, :, :2]
        correction = self.correct(torch.cat([features, _squashed(places).flatten(1), residuals.flatten(1)], 1))
        shifts, log_errors = correction.view(-1, 2, 4).split([3, 1], 2)
        places = tool + places + _UNIT_M * shifts + self._rise_m * self.identity[1, :2, None] * self.identity[2]

        turns = self._symmetry * heading(cameras)
        cosine, sine = (detections[:, :, 0, YAW] * yaw_weights.softmax(1)[..., None]).unbind(2)
        yaw = torch.stack([cosine * turns.cos() - sine * turns.sin(), cosine * turns.sin() + sine * turns.cos()], 2)
        errors_m = 0.5 * _UNIT_M * log_errors[..., 0].clamp(-3.0, 4.0).exp()
        return Estimate(places, errors_m, yaw.sum(1), confidence[:, :, :2, 0].amax(1))

    def losses(self, detections: Tensor, angles: Tensor, offsets: Tensor, turn: Tensor) -> dict[str, Tensor]:
        estimate, (places, yaw) = self(detections, angles), faultless(self.chain, self._symmetry, offsets, turn, angles)
        is_there = places[..., 2] > -1
        errors = (estimate.places - places) * is_there[..., None]
        error_m, between_m = errors.abs().mean(2), (errors[:, 0] - errors[:, 1]).abs().mean(1)
        surprise = error_m.detach() / estimate.errors_m + (estimate.errors_m / _UNIT_M).log()
        near = (places[:, 0] - places[:, 1]).norm(dim=1) < _NEAR_M
        return {
            # The logarithm counts a millimetre most where the error is small already, and forgives a hidden object.
            "position": (1 + error_m / 0.003).log().mean() + (near * (1 + between_m / 0.003).log()).mean(),
            "uncertainty": (is_there * surprise).mean(),
            "fused_yaw": (is_there[:, :1] * (estimate.yaw - yaw)).square().mean(),
            "median_error_mm": 1000 * errors.detach().norm(dim=2)[is_there].median(),
        }


def faultless(chain: Chain, symmetry: int, offsets: Tensor, turn: Tensor, angles: Tensor) -> tuple[Tensor, Tensor]:
    """An estimate's places and yaw, from the true ones against the hand of an arm that reports `angles`."""
    frames = chain(angles)
    yaw = symmetry * (heading(frames[:, HAND]) + turn)
    return chain.tool(frames)[:, None] + offsets, bool(symmetry) * torch.stack([yaw.cos(), yaw.sin()], 1)


def _across(vectors: Tensor, rays: Tensor) -> Tensor:
    """The part of each vector that is perpendicular to its unit ray."""
    return vectors - rays * (vectors * rays).sum(-1, keepdim=True)


def _squashed(lengths_m: Tensor) -> Tensor:
    return torch.asinh(lengths_m / _UNIT_M)
