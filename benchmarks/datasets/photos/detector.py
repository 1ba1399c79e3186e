"""The yardstick: a small CenterNet (Zhou et al., 2019) on the first three stages of an ImageNet ResNet-18.

Results compare datasets, so nothing here may be tuned.
"""

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

STRIDE = 8
"""Pixels in a cell of the output."""
_WEIGHTS = "timm/resnet18.a1_in1k"
_MEAN, _SPREAD = (124.0, 116.0, 104.0), 58


class _ResidualBlock(nn.Module):
    """Its attributes have the names that the published weights use."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = _normalised_convolution(inputs, outputs, 3, stride)
        self.conv2, self.bn2 = _normalised_convolution(outputs, outputs, 3)
        projection = nn.Sequential(*_normalised_convolution(inputs, outputs, 1, stride))
        self.downsample = projection if stride > 1 else nn.Identity()

    def forward(self, features: Tensor) -> Tensor:
        inner = self.bn1(self.conv1(features)).relu()
        return (self.bn2(self.conv2(inner)) + self.downsample(features)).relu()


class Detector(nn.Module):
    """The stem and the first stage are frozen."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = _normalised_convolution(3, 64, 7, 2)
        self.layer1, self.layer2, self.layer3 = _stage(64, 64), _stage(64, 128), _stage(128, 256)
        self.load_pretrained()
        self.top_down = nn.Sequential(*_normalised_convolution(256, 128, 3), nn.Upsample(scale_factor=2))
        self.hidden = nn.Sequential(*_normalised_convolution(128, 96, 3), nn.ReLU())
        self.output = nn.Conv2d(96, classes + 4, 1)
        self.output.bias = nn.Parameter(torch.cat([torch.full((classes,), -4.0), torch.ones(4)]))

    def load_pretrained(self) -> None:
        """Download the ImageNet weights of the layers that exist so far."""
        published = load_file(hf_hub_download(_WEIGHTS, "model.safetensors"))
        self.load_state_dict({key: published[key] for key in self.state_dict()})

    def parameter_groups(self) -> list[dict]:
        """The pretrained ones that are trained further, and then the new ones."""
        groups = (self.layer2, self.layer3), (self.top_down, self.hidden, self.output)
        return [{"params": list(nn.ModuleList(group).parameters())} for group in groups]

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """From RGB bytes [N, H, W, 3]: logits [N, classes, h, w], and distances [N, 4, h, w] to a box's sides."""
        self.bn1.eval()
        self.layer1.eval()
        with torch.no_grad():
            pixels = ((images.float() - torch.tensor(_MEAN)) / _SPREAD).permute(0, 3, 1, 2)
            frozen = self.layer1(functional.max_pool2d(self.bn1(self.conv1(pixels)).relu(), 3, 2, 1))
        features = self.layer2(frozen)
        maps = self.output(self.hidden(features + self.top_down(self.layer3(features))))
        return maps[:, :-4], maps[:, -4:].exp()


def _stage(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(_ResidualBlock(inputs, outputs), _ResidualBlock(outputs, outputs))


def _normalised_convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> tuple[nn.Module, nn.Module]:
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs)
