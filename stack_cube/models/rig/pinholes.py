"""The two cameras as the rig file has them: from image places to rays and points on the desk, and back."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from stack_cube.assets.chain import register_constants
from stack_cube.task.rig import Rig, RigObjects

_LEAST_DEPTH_M = 0.03


class CameraFrames(NamedTuple):
    poses: Tensor
    """`base_from_camera` [camera, 4, 4]."""
    projections: Tensor
    """[camera, 4, 3]: from a point in the base's frame to its u and v times its depth, and its depth."""


class Pinholes(nn.Module):
    """A place is a u and a v, each from -1 to 1 across the image."""

    mounts: Tensor
    lenses: Tensor
    radii_m: Tensor

    def __init__(self, rig: Rig, objects: RigObjects) -> None:
        super().__init__()
        register_constants(
            self,
            mounts=[view.pose for view in rig.cameras.views],
            lenses=[(view.half_height, view.half_height, 1) for view in rig.cameras.views],
            radii_m=[np.hypot(model.radius_m, model.height_m / 2) for model in objects.both],
        )

    def poses(self, hands: Tensor) -> Tensor:
        """`base_from_camera` [B, camera, 4, 4] for the hands' frames [B, 4, 4]."""
        return torch.stack([self.mounts[0].expand_as(hands), hands @ self.mounts[1]], 1)

    def frames(self, hand: Tensor) -> CameraFrames:
        poses = self.poses(hand[None])[0]
        axes = poses[:, :3, :3] / self.lenses[:, None]
        return CameraFrames(poses, torch.cat([axes, -poses[:, None, :3, 3] @ axes], 1))

    def rays(self, poses: Tensor, places: Tensor) -> Tensor:
        """[B, camera, N, 3] in the base's axes, through `places` [B, camera, N, 2] and as far as a depth of 1."""
        return (functional.pad(places, (0, 1), value=1.0) * self.lenses[:, None]) @ poses[..., :3, :3].mT

    def on_level(self, poses: Tensor, places: Tensor, heights_m: Tensor) -> tuple[Tensor, Tensor]:
        """Where the rays through `places` [B, camera, object, find, 2] reach `heights_m`, and the radii there."""
        rays, eyes = self.rays(poses, places.flatten(2, 3)).view(*places.shape[:4], 3), poses[:, :, None, None, :3, 3]
        depths = ((heights_m[:, None, :, None] - eyes[..., 2]) / rays[..., 2].clamp(max=-0.1)).clamp(min=_LEAST_DEPTH_M)
        return eyes + depths[..., None] * rays, self.radii_m[:, None] / depths / self.lenses[:, :1, None]

    def project(self, centres_m: Tensor, cameras: CameraFrames) -> tuple[Tensor, Tensor]:
        """The places [camera, object, 2] and the radii of the objects' bounding spheres in each image."""
        points = functional.pad(centres_m, (0, 1), value=1.0) @ cameras.projections
        depths = points[..., 2].clamp(min=_LEAST_DEPTH_M)
        return points[..., :2] / depths[..., None], self.radii_m / depths / self.lenses[:, :1]
