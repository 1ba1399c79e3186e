"""The network that a config asks for."""

import torch
from torch import nn

from cluttergen.config import Config
from cluttergen.models.candidate_policy import CandidatePolicy
from cluttergen.models.grid_policy import GridPolicy
from cluttergen.models.paper_policy import PaperPolicy
from cluttergen.task.arrangements import ARRANGING_ACTION_SIZE
from cluttergen.task.observations import ACTION_SIZE, history_shape
from common.distributions import Beta
from common.envs.base import Observation
from common.model import ActorCritic, Prediction


class UniformPolicy(ActorCritic):
    """Learns nothing but its mean return."""

    def __init__(self, action_size: int) -> None:
        super().__init__()
        self._action_size, self.critic = action_size, nn.Linear(1, 1)

    def forward(self, obs: Observation) -> Prediction:
        ones = torch.ones(len(next(iter(obs.values()))), self._action_size, device=self.device)
        return Prediction(Beta(ones, ones), self.critic(ones[:, :1]).squeeze(1))


def build_model(config: Config) -> ActorCritic:
    if config.network.random_policy:
        return UniformPolicy(ARRANGING_ACTION_SIZE if config.task.is_arranged else ACTION_SIZE)
    if config.task.is_arranged:
        return CandidatePolicy(config.network)
    if config.env.observation == "full":
        return PaperPolicy(config.network, history_shape(config.task, config.env))
    return GridPolicy(config.network, config.env.grid_cells)
