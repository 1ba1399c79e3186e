"""Hints at where to release each object, which only training's loss sees."""

import numpy as np
import torch

from cluttergen.assets.object_asset import MARGIN_M, ObjectAsset
from cluttergen.config import Config
from cluttergen.models.paper_policy import HINT, PaperPolicy
from cluttergen.task.observations import object_cloud
from cluttergen.training.generated_scenes import takes_middle
from common.envs.base import Observation
from common.optimizer import linear_schedule

_SCATTER_M, _HEIGHT_SCATTERS_M, _LEEWAY_M = 0.018, (0.002, 0.00015), 0.0025
_FINAL_WEIGHT_SHARE = 0.25


class Hints:
    """Actions near the resting height, at the PointNet's free spot or, for the pool's widest object, in the middle.

    A wide Beta gains almost nothing by leaning towards one small free spot, and a narrow one cannot leave a wrong
    height. The hint at the height narrows as it fades, since some objects settle only from bands under a millimetre
    wide. PPO then finds each object's band, and is only drawn back if it strays to where nothing settles. The hint at
    x and y never ends, since an attempt's reward does not charge it for the room that later objects need.
    """

    def __init__(self, model: PaperPolicy, pool: list[ObjectAsset], config: Config) -> None:
        self._model, self._config = model, config.curriculum
        self._clouds = torch.tensor(np.stack([object_cloud(item, config.env) for item in pool])).flatten(1)
        self._resting_m = torch.tensor([item.half_extents[2] + MARGIN_M for item in pool]).float()
        self._takes_middle = takes_middle(torch.tensor([item.radius for item in pool]))
        self.fade(0.0)

    def fade(self, progress: float) -> None:
        self._weight = self._config.hint_weight * linear_schedule(progress, _FINAL_WEIGHT_SHARE)
        self._height_share = linear_schedule(progress / self._config.hint_share, 0.0)

    def __call__(self, obs: Observation) -> Observation:
        """The encoded observation, with its `HINT`."""
        encoded, sizes_m = self._model.encode_clouds(obs), 2 * obs["region"][:, -3:]
        items = torch.cdist(obs["object"].flatten(1), self._clouds).argmin(1)
        spots = encoded["clouds"][:, :2].cpu().tanh() * ~self._takes_middle[items, None]
        places = (spots + 1) / 2 + _SCATTER_M * torch.randn_like(spots) / sizes_m[:, :2]
        # Imitating its own samples moves a policy nowhere on average.
        own, resting_m, (first_m, last_m) = self._model.act(encoded).cpu(), self._resting_m[items], _HEIGHT_SCATTERS_M
        is_hinted = torch.rand(len(items)) < self._height_share
        hinted_m = last_m * (first_m / last_m) ** self._height_share * torch.randn(len(items))
        own_m = (own[:, 2] * sizes_m[:, 2] - resting_m).clamp(-_LEEWAY_M, _LEEWAY_M)
        heights = (resting_m + torch.where(is_hinted, hinted_m, own_m)) / sizes_m[:, 2]
        yaws = torch.where(is_hinted, torch.rand(len(items)), own[:, 3])
        actions = torch.column_stack([places, heights, yaws]).clamp(0.001, 0.999)
        hints = torch.column_stack([actions, torch.full((len(items),), self._weight)])
        return encoded | {HINT: hints.to(self._model.device)}
