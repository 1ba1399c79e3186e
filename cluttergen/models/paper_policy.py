"""The paper's networks."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from cluttergen.config import NetworkConfig
from cluttergen.models import pointnet
from cluttergen.task.observations import ACTION_SIZE, REGION_SIZE, TRACK_WIDTH
from common.distributions import Beta, Distribution, TruncatedNormal
from common.envs.base import Observation
from common.model import ActorCritic, Prediction, mlp, to_device
from common.normalizer import Normalizer

_TRACK_FEATURES, _HISTORY_FEATURES = 512, 2048
_LOG_PROB_LIMIT = 15.0
_LARGEST_LOG_CONCENTRATION = 14.0
_INPUT_WEIGHT = 64.0
"""What the weights of one kind of input add up to."""
_PROJECTED_SHARES = {"history": 0.01, "region": 0.25}
"""Shares of that weight beside projected features. A release must be right to a millimetre, so noise is costly."""

HINT = "hint"
"""A group [B, 5] that only training has: an action, and the weight with which the loss makes that more likely."""


class TransformerEncoder(nn.Module):
    """[..., length · width] to [..., features]."""

    def __init__(self, length: int, width: int, hidden: int, features: int) -> None:
        super().__init__()
        self._shape = length, width
        self.embedding, self.positions = nn.Linear(width, hidden), nn.Parameter(0.02 * torch.randn(length, hidden))
        # Dropout would make the first minibatch's probabilities differ from the rollout's.
        layer = nn.TransformerEncoderLayer(hidden, 4, 2 * hidden, dropout=0.0, batch_first=True, norm_first=True)
        self.layers = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
        self.output = nn.Linear(hidden, features)

    def forward(self, sequences: Tensor) -> Tensor:
        tokens = self.layers(self.embedding(sequences.reshape(-1, *self._shape)) + self.positions)
        return self.output(tokens.mean(1)).unflatten(0, sequences.shape[:-1])


class PaperPolicy(ActorCritic):
    """Separate MLPs for actor and critic, on the clouds' frozen features, the region and the history."""

    def __init__(self, config: NetworkConfig, history_shape: tuple[int, int]) -> None:
        super().__init__()
        self._config, activation = config, nn.ReLU if config.use_relu else nn.Tanh
        self.pointnet = pointnet.PointNet().requires_grad_(False) if config.use_pc_extractor else None
        self.projection = pointnet.Projection() if config.project_features else None

        def encoder(
            by_mlp: bool, by_transformer: bool, length: int, width: int, features: int
        ) -> tuple[nn.Module, int]:
            if by_transformer:
                return TransformerEncoder(length, width, features // 8, features), features
            if by_mlp:
                return mlp([length * width, features, features], activation, layer_norm=True), features
            return nn.Identity(), length * width

        attempts, track_steps = history_shape[0], (history_shape[1] - REGION_SIZE - ACTION_SIZE) // TRACK_WIDTH
        self.track, size = encoder(
            config.use_traj_encoder, config.use_tf_traj_encoder, track_steps, TRACK_WIDTH, _TRACK_FEATURES
        )
        self.history, size = encoder(
            config.use_seq_obs_encoder,
            config.use_tf_seq_obs_encoder,
            attempts,
            REGION_SIZE + ACTION_SIZE + size,
            _HISTORY_FEATURES,
        )
        clouds = self.projection.size if self.projection else 2 * pointnet.FEATURES * config.use_pc_extractor
        sizes = [size + REGION_SIZE + clouds, *[config.hidden_size] * 4]
        self.actor = mlp([*sizes, 2 * ACTION_SIZE], activation, output_gain=0.01, layer_norm=True)
        self.critic = mlp([*sizes, 1], activation, layer_norm=True)
        self.normalizers = nn.ModuleDict()
        if config.normalize_inputs:
            widths = {"history": history_shape[1], "region": REGION_SIZE}
            widths |= {"clouds": clouds} if self.pointnet and not self.projection else {}
            self.normalizers.update({group: Normalizer(group, width, min_std=0.01) for group, width in widths.items()})
            for network in self.actor, self.critic:
                # Weighed, the inputs amount to about one hidden layer's, so their weights start as large as its do.
                network.get_parameter("0.weight").data *= (sizes[0] / config.hidden_size) ** 0.5

    @torch.no_grad()
    def encode_clouds(self, obs: Observation) -> Observation:
        """The observation with the features of its two clouds in their place."""
        obs = to_device(obs, self.device)
        clouds, size = [obs.pop("scene"), obs.pop("object")], self._config.pc_batchsize
        if self.pointnet is not None:
            obs["clouds"] = torch.cat([torch.cat(list(map(self.pointnet, cloud.split(size)))) for cloud in clouds], 1)
        if self.projection is not None:
            obs["clouds"] = self.projection(obs["clouds"])
        return obs

    def forward(self, obs: Observation) -> Prediction:
        features = self._features(self.encode_clouds(obs) if "scene" in obs else obs)
        distribution, hint_loss = self._distribution(*self.actor(features).float().chunk(2, 1)), None
        if HINT in obs:
            hint_loss = -(obs[HINT][:, -1] * distribution.log_prob(obs[HINT][:, :-1])).mean()
        return Prediction(distribution, self.critic(features).squeeze(1), hint_loss)

    def _features(self, obs: Observation) -> Tensor:
        obs = obs | {group: normalizer(obs[group]) for group, normalizer in self.normalizers.items()}
        circumstances, tracks = obs["history"].tensor_split([REGION_SIZE + ACTION_SIZE], 2)
        attempts = torch.cat([self._weighed(circumstances), self._weighed(self.track(tracks))], 2).flatten(1)
        history = attempts if isinstance(self.history, nn.Identity) else self._weighed(self.history(attempts))
        inputs = {"history": history, "region": self._weighed(obs["region"])}
        if self.projection is not None:
            return torch.cat([*(inputs[name] * share for name, share in _PROJECTED_SHARES.items()), obs["clouds"]], 1)
        return torch.cat([*inputs.values(), *([self._weighed(obs["clouds"])] if self.pointnet else [])], 1)

    def _weighed(self, inputs: Tensor) -> Tensor:
        """Give each kind of input the same weight in all.

        Adam moves every weight about as far, so a layer heeds its inputs in proportion to their number and size. Raw,
        the tracks' 15,600 numbers drown the few centimetres of region and object that decide the release height.
        """
        return inputs * (_INPUT_WEIGHT / inputs[0].numel()) if self._config.normalize_inputs else inputs

    def _distribution(self, first: Tensor, second: Tensor) -> Distribution:
        if self._config.distribution == "normal":
            return TruncatedNormal(first.sigmoid(), 0.001 + 0.5 * functional.softplus(second))
        alpha, beta = (logits.clamp(max=_LARGEST_LOG_CONCENTRATION).exp() for logits in (first, second))
        return Beta(alpha, beta, _LOG_PROB_LIMIT)
