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

_SCATTER_M = 0.018, 0.018, 0.002
_FINAL_WEIGHT_SHARE = 0.25


class Hints:
    """Actions near the resting height, at the PointNet's free spot or, for the pool's widest object, in the middle.

    A wide Beta gains almost nothing by leaning towards one small free spot, and a narrow one cannot leave a wrong
    height. Hints bring the policy near enough for PPO to find the heights from which each object really settles.
    The hint at x and y never ends, since an attempt's reward does not charge it for the room that later objects need.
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
        places = torch.column_stack([(spots + 1) / 2, self._resting_m[items] / sizes_m[:, 2]])
        places += torch.randn_like(places) * torch.tensor(_SCATTER_M) / sizes_m
        actions = torch.column_stack([places, torch.rand(len(items))]).clamp(0.001, 0.999)
        # Imitating its own samples moves a policy nowhere on average.
        unhinted = torch.rand(len(items)) >= self._height_share
        actions[unhinted, 2:] = self._model.act(encoded).cpu()[unhinted, 2:]
        hints = torch.column_stack([actions, torch.full((len(items),), self._weight)])
        return encoded | {HINT: hints.to(self._model.device)}
