"""A second look at what the detector has found, which tells the task's objects from look-alikes.

Each find is cut out at the scale that the object would have there, so that shape and size both count.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from stack_cube.assets.chain import register_constants
from stack_cube.models.rig.keypoints import convolution, opponent_colours
from stack_cube.task.rig import Rig, RigObjects

_SIDE, _CROP_RADII = 24, 1.45


class Verifier(nn.Module):
    mounts: Tensor
    lenses: Tensor
    radii_m: Tensor
    grid: Tensor

    def __init__(self, rig: Rig, objects: RigObjects) -> None:
        super().__init__()
        line = (2 * torch.arange(_SIDE) + 1) / _SIDE - 1
        register_constants(
            self,
            mounts=[view.pose for view in rig.cameras.views],
            lenses=[(view.half_height, view.half_height, 1) for view in rig.cameras.views],
            radii_m=[np.hypot(model.radius_m, model.height_m / 2) for model in objects.both],
            grid=(_CROP_RADII * torch.cartesian_prod(line, line).flip(1)).tolist(),
        )
        self.layers = nn.Sequential(
            convolution(3, 16, 4, stride=2, padding=1),
            convolution(16, 32, 4, stride=2, padding=1),
            convolution(32, 48, 3, stride=1, padding=0),
        )
        self.reduce, self.kinds, self.head = (
            nn.Linear(48 * 4 * 4, 48),
            nn.Parameter(torch.zeros(2, 2, 1, 48)),
            nn.Linear(48, 2),
        )

    def cameras(self, hands: Tensor) -> Tensor:
        """`base_from_camera` [B, camera, 4, 4] for the hands' frames [B, 4, 4], by the rig file."""
        return torch.stack([self.mounts[0].expand_as(hands), hands @ self.mounts[1]], 1)

    def on_level(self, cameras: Tensor, places: Tensor, heights_m: Tensor) -> tuple[Tensor, Tensor]:
        """Where the rays through `places` [B, camera, object, find, 2] reach `heights_m`, and at what depths."""
        rays = (functional.pad(places, (0, 1), value=1.0) * self.lenses[:, None, None]) @ cameras[:, :, None, :3, :3].mT
        eyes = cameras[:, :, None, None, :3, 3]
        depths = ((heights_m[:, None, :, None] - eyes[..., 2]) / rays[..., 2].clamp(max=-0.1)).clamp(min=0.03)
        return eyes + depths[..., None] * rays, depths

    def forward(self, images: Tensor, places: Tensor, depths: Tensor) -> Tensor:
        """The log-odds [B, camera, object, find] that each find in bytes [B, camera, side, side, 3] is that object."""
        radii = self.radii_m[:, None] / depths / self.lenses[:, :1, None]
        grids = (places[..., None, :] + radii[..., None, None] * self.grid).flatten(2, 3).flatten(0, 1)
        colours = opponent_colours(images.flatten(0, 1)).permute(0, 3, 1, 2)
        crops = functional.grid_sample(colours, grids, align_corners=False).permute(0, 2, 3, 1)
        features = self.layers(crops.reshape(-1, _SIDE, _SIDE, 3).permute(0, 3, 1, 2)).permute(0, 2, 3, 1).flatten(1)
        scores = self.head((self.reduce(features).view(*depths.shape, -1) + self.kinds).relu())
        return torch.stack([scores[:, :, 0, :, 0], scores[:, :, 1, :, 1]], 2)
