"""The paper's PointNet, which is frozen after pre-training."""

from torch import Tensor, nn

from common.model import mlp

FEATURES = 1024

PER_METRE = 5.0


class PointNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.points = mlp([3, 64, 64, 128])
        self.head = mlp([128, 128, 128, 256, 256, 512, FEATURES], output_gain=0.5)

    def forward(self, clouds: Tensor) -> Tensor:
        """[B, 1024] from [B, P, 3] in metres."""
        return self.head(self.points(clouds * PER_METRE).max(1).values)
