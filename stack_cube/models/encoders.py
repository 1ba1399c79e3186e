"""Networks from one camera's uint8 images [B, side, side, 3] to `size` features."""

import torch
from torch import Tensor, nn

from common.model import channels_last, orthogonal


class SmallEncoder(nn.Module):
    size = 128

    def __init__(self, image_size: int) -> None:
        super().__init__()
        # The first convolution has patches that do not overlap, so it is a matrix product, which a CPU does far faster.
        self.patches = orthogonal(nn.Linear(4 * 4 * 3, 32))
        self.convolutions = _convolutions(*(orthogonal(nn.Conv2d(*sizes, 3, 2, 1)) for sizes in ((32, 48), (48, 64))))
        self._side = image_size // 4
        self.summary = _summary(orthogonal(nn.Linear(64 * ((self._side + 3) // 4) ** 2, self.size)), self.size)

    def forward(self, images: Tensor) -> Tensor:
        side = self._side
        patches = images[:, : 4 * side, : 4 * side].reshape(-1, side, 4, side, 12).transpose(2, 3).flatten(3)
        grid = self.patches(_floats(patches).sub_(128).div_(64)).relu_()
        return self.summary(self.convolutions(grid.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).flatten(1))


class NatureCNN(nn.Module):
    """After Mnih et al. (2015), as the original has it, with torch's default initialisation."""

    size = 256

    def __init__(self, image_size: int) -> None:
        super().__init__()
        self.convolutions = _convolutions(nn.Conv2d(3, 32, 8, 4), nn.Conv2d(32, 64, 4, 2), nn.Conv2d(64, 64, 3))
        side = ((image_size - 8) // 4 + 1 - 4) // 2 + 1 - 2
        self.summary = _summary(nn.Linear(64 * side**2, self.size), self.size)

    def forward(self, images: Tensor) -> Tensor:
        grid = self.convolutions(_floats(images).div_(255).permute(0, 3, 1, 2))
        return self.summary(grid.permute(0, 2, 3, 1).flatten(1))


def _convolutions(*layers: nn.Module) -> nn.Sequential:
    return channels_last(nn.Sequential(*(part for layer in layers for part in (layer, nn.ReLU()))))


def _summary(linear: nn.Module, size: int) -> nn.Sequential:
    return nn.Sequential(linear, nn.LayerNorm(size), nn.ReLU())


def _floats(images: Tensor) -> Tensor:
    device = images.device.type
    return images.to(torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else torch.float32)
