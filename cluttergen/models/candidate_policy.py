"""A policy for `tight` and `pile` that picks a candidate placement, and then shifts and turns it."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from cluttergen.config import NetworkConfig
from cluttergen.models.distributions import ChoiceThenPose
from cluttergen.task.candidates import CONTEXT_SIZE, FAILURES, FEATURES, HALF_EXTENTS, UNIFORM
from common.distributions import Beta, Distribution, TruncatedNormal
from common.envs.base import Observation
from common.model import ActorCritic, Prediction, mlp, orthogonal

_RANGES = (0.006, 0.006, 0.002, 0.02)
"""How far from its candidate a placement can be, either way: in metres, and then in turns."""


class CandidatePolicy(ActorCritic):
    """One network scores each candidate. It sees geometry and masses alone, so it serves any pool."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self._config, hidden, activation = config, config.hidden_size, nn.ReLU if config.use_relu else nn.Tanh
        self.context = mlp([CONTEXT_SIZE - 3, hidden, hidden], activation)
        self.candidate = orthogonal(nn.Linear(FEATURES, hidden))
        self.mix = nn.Sequential(activation(), orthogonal(nn.Linear(hidden, hidden)), activation())
        self.score = orthogonal(nn.Linear(hidden, 1), 0.01)
        self.pose = mlp([hidden, hidden, 8], activation, output_gain=0.01)
        self.critic = mlp([2 * hidden, hidden, 1], activation)

    def forward(self, obs: Observation) -> Prediction:
        context = obs["context"]
        condition = self.context(torch.column_stack([context[:, FAILURES] / UNIFORM, context[:, FAILURES + 1 :]]))
        features = self.mix(self.candidate(obs["candidates"]) + condition[:, None])
        rows = torch.arange(len(context), device=context.device)

        def within(choices: Tensor) -> Distribution:
            # A rollout calls this outside its autocast and an update inside, and both must give the same numbers.
            with torch.autocast(choices.device.type, enabled=False):
                first, second = self.pose(features[rows, choices].float()).chunk(2, 1)
            if self._config.distribution == "normal":
                return TruncatedNormal(first.sigmoid(), 0.01 + 0.3 * functional.softplus(second))
            return Beta(1 + functional.softplus(3 * first + 2), 1 + functional.softplus(3 * second + 2))

        def action(choices: Tensor, pose: Tensor) -> Tensor:
            anchors, offsets = obs["anchors"][rows, choices], (2 * pose - 1) * pose.new_tensor(_RANGES)
            place = anchors[:, :3] + offsets[:, :3] / (2 * context[:, HALF_EXTENTS])
            return torch.column_stack([place.clamp(0, 1), (anchors[:, 3] + offsets[:, 3]) % 1, anchors[:, 4]])

        value = self.critic(torch.cat([features.amax(1), condition], 1)).squeeze(1)
        return Prediction(ChoiceThenPose(3 * self.score(features).squeeze(2), within, action), value)
