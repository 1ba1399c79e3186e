"""A second look at what the detector has found, which tells the task's objects from look-alikes.

Each find is cut out at the scale that the object would have there, so that shape and size both count.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from stack_cube.assets.chain import register_constants
from stack_cube.models.rig.keypoints import OPPONENT_COLOURS, convolution, log_colours

_SIDE, _CROP_RADII = 24, 1.45


class Verifier(nn.Module):
    grid: Tensor
    opponents: Tensor

    def __init__(self) -> None:
        super().__init__()
        line = (2 * torch.arange(_SIDE) + 1) / _SIDE - 1
        grid = _CROP_RADII * torch.cartesian_prod(line, line).flip(1)
        register_constants(self, grid=grid.tolist(), opponents=OPPONENT_COLOURS)
        self.layers = nn.Sequential(
            convolution(3, 24, 4, stride=2, padding=1),
            convolution(24, 48, 4, stride=2, padding=1),
            convolution(48, 48, 3),
            convolution(48, 96, 4),
            nn.Flatten(),
            nn.Linear(96, 48),
        )
        self.kinds, self.head = nn.Parameter(torch.zeros(2, 2, 1, 48)), nn.Linear(48, 2)

    def forward(self, images: Tensor, places: Tensor, radii: Tensor) -> Tensor:
        """The log-odds [B, camera, object, find] that each find in bytes [B, camera, side, side, 3] is that object."""
        grids = (places[..., None, :] + radii[..., None, None] * self.grid).flatten(2, 3).flatten(0, 1)
        crops = functional.grid_sample(images.flatten(0, 1).permute(0, 3, 1, 2).float(), grids, align_corners=False)
        colours = (self.opponents.T @ log_colours(crops).flatten(2)).mT.reshape(-1, _SIDE, _SIDE, 3)
        scores = self.head((self.layers(colours.permute(0, 3, 1, 2)).view(*radii.shape, -1) + self.kinds).relu())
        return torch.stack([scores[:, :, 0, :, 0], scores[:, :, 1, :, 1]], 2)
