"""Pre-train the PointNet on generated shapes, since the authors' weights are not available."""

import torch
from torch import Tensor, nn

from cluttergen.models.pointnet import FEATURES, PER_METRE, PointNet
from common.optimizer import Optimizer
from common.supervised import fit

_CLOUDS, _POINTS, _BOXES = 32, 256, 4
_DIRECTIONS, _PROBES = 32, 128


def pretrain(pointnet: PointNet, steps: int) -> dict[str, float]:
    """Make its features tell how far a cloud reaches in each direction, and how near it comes to some points."""
    device = next(pointnet.parameters()).device
    directions = nn.functional.normalize(torch.randn(3, _DIRECTIONS, device=device), dim=0)
    probes = (2 * torch.rand(_PROBES, 3, device=device) - 1) * torch.tensor([0.35, 0.35, 0.15], device=device)
    decoder = nn.Linear(FEATURES, _DIRECTIONS + _PROBES).to(device)

    def losses(clouds: Tensor) -> dict[str, Tensor]:
        targets = torch.cat([(clouds @ directions).amax(1), torch.cdist(clouds, probes).amin(1)], 1) * PER_METRE
        return {"loss": nn.functional.smooth_l1_loss(decoder(pointnet(clouds)), targets, beta=0.1)}

    pointnet.requires_grad_(True)
    optimizer = Optimizer([*pointnet.parameters(), *decoder.parameters()], 5e-4, max_grad_norm=1.0)
    metrics = fit(optimizer, losses, (_random_clouds().to(device) for _ in range(steps)))
    pointnet.requires_grad_(False)
    pointnet.zero_grad()
    return metrics


def _random_clouds() -> Tensor:
    """Points on a few boxes and ellipsoids: close together as in one object, or apart as in a scene."""
    centres = (
        (2 * torch.rand(_CLOUDS, _BOXES, 1, 3) - 1) * torch.tensor([0.35, 0.35, 0.1]) * torch.rand(_CLOUDS, 1, 1, 1)
    )
    half_extents = 0.01 * 30 ** torch.rand(_CLOUDS, _BOXES, 1, 3).square()
    rays = torch.randn(_CLOUDS, _BOXES, _POINTS // _BOXES, 3)
    is_box = torch.rand(_CLOUDS, _BOXES, 1, 1) < 0.5
    lengths = torch.where(is_box, rays.abs().amax(3, keepdim=True), rays.norm(dim=3, keepdim=True))
    return (centres + half_extents * rays / lengths).flatten(1, 2)
