"""A second look at what the detector has found, which tells the task's objects from look-alikes.

Each find is cut out at the scale that the object would have there, so that shape and size both count.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from stack_cube.assets.chain import register_constants
from stack_cube.models.rig.keypoints import convolution, opponent_colours

_SIDE, _CROP_RADII = 24, 1.45


class Verifier(nn.Module):
    grid: Tensor

    def __init__(self) -> None:
        super().__init__()
        line = (2 * torch.arange(_SIDE) + 1) / _SIDE - 1
        register_constants(self, grid=(_CROP_RADII * torch.cartesian_prod(line, line).flip(1)).tolist())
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

    def forward(self, images: Tensor, places: Tensor, radii: Tensor) -> Tensor:
        """The log-odds [B, camera, object, find] that each find in bytes [B, camera, side, side, 3] is that object."""
        grids = (places[..., None, :] + radii[..., None, None] * self.grid).flatten(2, 3).flatten(0, 1)
        colours = opponent_colours(images.flatten(0, 1)).permute(0, 3, 1, 2)
        crops = functional.grid_sample(colours, grids, align_corners=False).permute(0, 2, 3, 1)
        features = self.layers(crops.reshape(-1, _SIDE, _SIDE, 3).permute(0, 3, 1, 2)).permute(0, 2, 3, 1).flatten(1)
        scores = self.head((self.reduce(features).view(*radii.shape, -1) + self.kinds).relu())
        return torch.stack([scores[:, :, 0, :, 0], scores[:, :, 1, :, 1]], 2)
