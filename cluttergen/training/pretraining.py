"""Pre-train the PointNet on generated scenes, since the authors' weights are not available."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cluttergen.assets.object_asset import ObjectAsset
from cluttergen.config import Config
from cluttergen.models.paper_policy import PaperPolicy
from cluttergen.models.pointnet import FEATURES, PER_METRE, SPOT_SIZE, PointNet
from cluttergen.task.observations import object_cloud
from cluttergen.task.region import Site
from cluttergen.training.generated_scenes import Addition, GeneratedScenes
from common.errors import notice
from common.model import orthogonal
from common.optimizer import Optimizer
from common.supervised import Schedule

_SHAPES, _SHAPE_POINTS, _DIRECTIONS = 8, 64, 16
_ROOM_WEIGHT, _CHOICE_WEIGHT = 10.0, 0.3
_SCHEDULE = Schedule(warm_up=0.02, decay_from=0.4)


def pretrain(model: PaperPolicy, config: Config, pool: list[ObjectAsset], site: Site) -> None:
    """Set the model's frozen parts, if it has them: the PointNet, and the projection of its features."""
    if model.pointnet is None:
        return
    notice(f"Pre-training the PointNet for {config.network.pretraining_steps:,} steps.")
    with model.device:
        objects = torch.tensor(np.stack([object_cloud(item, config.env) for item in pool]))
        scenes = GeneratedScenes(config, pool, site)
        spot_reader = _fit(model.pointnet, scenes, objects[:, :_SHAPE_POINTS], config.network.pretraining_steps)
    if model.projection is not None:
        features = torch.cat([model.pointnet(clouds) for clouds in objects.split(config.network.pc_batchsize)])
        model.projection.fit(spot_reader, features)


def _fit(pointnet: PointNet, scenes: GeneratedScenes, shapes: Tensor, steps: int) -> nn.Linear:
    """Make its features tell where a scene has free space, and how far an object reaches in each direction.

    Returns the layer that reads a scene's free spot from them.
    """
    # The last two layers only widen the features, and would be most of a step's cost, so they stay random.
    learning = nn.ModuleList([pointnet.points, pointnet.head[:-3]])
    optimizer = Optimizer(learning.requires_grad_(True).parameters(), 2e-3, max_grad_norm=1.0, name="soap")
    readers, pooled = Readers(scenes.spots), torch.empty(0)
    for step, addition in zip(range(steps), scenes, strict=False):
        # Only the new object's points are run, and the scene's earlier ones count through their maximum.
        added = pointnet.pool(addition.points)
        pooled = added if addition.is_first else added.maximum(pooled.detach())
        clouds = shapes[torch.randint(len(shapes), (_SHAPES,))] * (0.5 + torch.rand(_SHAPES, 1, 3))
        loss = readers.scene_loss(pointnet.head(pooled), addition) + readers.shape_loss(pointnet(clouds), clouds)
        optimizer.scale_rate(_SCHEDULE(step / steps))
        optimizer.minimize(loss)
    pointnet.requires_grad_(False).zero_grad()
    return readers.spot


class Readers:
    """Fixed random linear layers on the features. The PointNet learns to make them give the right answers."""

    def __init__(self, spots: Tensor) -> None:
        self._spots, self._directions = spots, functional.normalize(torch.randn(3, _DIRECTIONS), dim=0)
        sizes = SPOT_SIZE, len(spots), len(spots), _DIRECTIONS
        layers = [nn.Linear(FEATURES, size).requires_grad_(False) for size in sizes]
        for layer in layers:
            orthogonal(layer)
        self.spot, self._room, self._choice, self._reach = layers

    def scene_loss(self, features: Tensor, scenes: Addition) -> Tensor:
        """The free spot's place jumps as a scene fills. Each spot's room, and the choice among them, lead up to it."""
        spot = torch.column_stack([self._spots[scenes.free_spot].atanh(), scenes.room.amax(1)])
        return (
            functional.smooth_l1_loss(self.spot(features), spot, beta=0.1)
            + _ROOM_WEIGHT * functional.mse_loss(self._room(features), scenes.room)
            + _CHOICE_WEIGHT * functional.cross_entropy(2 * self._choice(features), scenes.free_spot)
        )

    def shape_loss(self, features: Tensor, clouds: Tensor) -> Tensor:
        return functional.mse_loss(self._reach(features), (clouds @ self._directions).amax(1) * PER_METRE)
