"""A hint at where to put each object, which only training's loss sees."""

import torch

from cluttergen.assets.object_asset import ObjectAsset
from cluttergen.config import EnvConfig
from cluttergen.models.paper_policy import HINT, PaperPolicy
from cluttergen.task.observations import object_cloud
from cluttergen.training.generated_scenes import takes_middle
from common.envs.base import Observation


class Hints:
    """Points the pool's widest object to the middle, and any other to the free spot that the PointNet has found.

    A wide Beta gains almost nothing by leaning towards one small free spot, so PPO alone does not begin to follow it.
    """

    def __init__(self, model: PaperPolicy, pool: list[ObjectAsset], config: EnvConfig) -> None:
        self._model, self.weight = model, 0.0
        self._pool_radii_m = torch.stack([_radii_m(torch.from_numpy(object_cloud(item, config))) for item in pool])

    def __call__(self, obs: Observation) -> Observation:
        """The encoded observation, with its `HINT`."""
        encoded = self._model.encode_clouds(obs)
        places = encoded["clouds"][:, :2].tanh()
        places[takes_middle(_radii_m(obs["object"]), self._pool_radii_m)] = 0
        return encoded | {HINT: torch.cat([(places + 1) / 2, places.new_full((len(places), 1), self.weight)], 1)}


def _radii_m(clouds: torch.Tensor) -> torch.Tensor:
    return clouds[..., :2].norm(dim=-1).amax(-1)
