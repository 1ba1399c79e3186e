"""The learned explorers. Actions 0 to 3 are moves; the all-in-one policy has one more for each answer."""

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor, nn
from torch.nn import functional

from common.distributions import Categorical
from common.envs.base import Observation
from common.model import ActorCritic, Prediction, mlp, orthogonal
from tactile_explorer.config import NetworkConfig
from tactile_explorer.models.encoders import ReadingSum
from tactile_explorer.models.fitting.evidence import turned_guidance
from tactile_explorer.models.grid_cnn import GridCNN
from tactile_explorer.task.belief import Belief
from tactile_explorer.task.grid import CONTACT, FREE, UNKNOWN, Probes

_PATCH = 9
_NEARBY_SIZE = 2 * _PATCH**2 + 2
_LEVELS = 32
"""What stands for 1 in the bytes of the `nearby` observation."""


class ExplorerNetwork(ActorCritic):
    """An actor and a critic on `size` shared features."""

    def __init__(self, size: int, answers: int) -> None:
        super().__init__()
        self.answers, self.answer_loss = answers, 0.0
        self.actor, self.critic = orthogonal(nn.Linear(size, 4 + answers), 0.01), orthogonal(nn.Linear(size, 1), 1.0)

    def observe(self, probes: Probes, belief: Belief, moves: np.ndarray | None) -> Observation:
        """The network's input. It will choose among the mask `moves` [N, 4], or among all."""
        allowed = np.ones((len(probes), 4 + self.answers), bool)
        if moves is not None:
            allowed[:, :4] = moves
        groups = self.view(probes, belief) | {"allowed": allowed}
        return {name: torch.from_numpy(group) for name, group in groups.items()}

    def view(self, probes: Probes, belief: Belief) -> dict[str, np.ndarray]:
        raise NotImplementedError

    def features(self, obs: Observation) -> Tensor:
        raise NotImplementedError

    def logits(self, features: Tensor, obs: Observation) -> Tensor:
        return self.actor(features)

    def distribution(self, obs: Observation) -> Categorical:
        return Categorical(self.logits(self.features(obs), obs), obs["allowed"])

    def forward(self, obs: Observation) -> Prediction:
        features = self.features(obs)
        logits, extra_loss = self.logits(features, obs), None
        if "object" in obs and torch.is_grad_enabled():
            extra_loss = self.answer_loss * functional.cross_entropy(logits[:, 4:].float(), obs["object"])
        return Prediction(Categorical(logits, obs["allowed"]), self.critic(features).squeeze(1), extra_loss)


class PatchExplorer(ExplorerNetwork):
    """Sees the cells round the finger, where the finger is, and what the discriminator believes."""

    def __init__(self, cells: int, belief_size: int, answers: int) -> None:
        super().__init__(128, answers)
        # With no discriminator to sum up the grid, the all-in-one policy does that itself.
        self.readings = ReadingSum(cells, 128) if answers else None
        self.body = mlp([_NEARBY_SIZE + belief_size + (128 if answers else 0), 192, 128], output_gain=2**0.5)

    def view(self, probes: Probes, belief: Belief) -> dict[str, np.ndarray]:
        view = {
            "nearby": _nearby(probes.grids, probes.fingers),
            "probabilities": belief.probabilities.copy(),
            "features": belief.features.copy(),
        }
        return view | {"grid": probes.grids.copy()} if self.answers else view

    def features(self, obs: Observation) -> Tensor:
        inputs = [obs["nearby"] / _LEVELS, 2 * obs["probabilities"], obs["features"]]
        if self.readings is not None:
            inputs.append(self.readings(obs["grid"]))
        return self.body(torch.cat(inputs, 1)).relu()


class EgocentricExplorer(ExplorerNetwork):
    """For fitted outlines. Its view is turned so that its last move points up, so it learns each rule only once."""

    def __init__(self, feature_size: int) -> None:
        super().__init__(128, 0)
        self.body = mlp([2 * _PATCH**2 + feature_size, 192, 128], output_gain=2**0.5)

    def view(self, probes: Probes, belief: Belief) -> dict[str, np.ndarray]:
        headings, features = probes.last_moves.astype(np.int64) % 4, belief.features.copy()
        patches = _nearby(probes.grids, probes.fingers)[:, :-2].reshape(-1, 2, _PATCH, _PATCH)
        for heading in range(1, 4):
            if (rows := headings == heading).any():
                patches[rows] = np.rot90(patches[rows], heading, (2, 3))
                features[rows] = turned_guidance(features[rows], heading)
        return {"nearby": patches.reshape(len(probes), -1), "features": features, "heading": headings}

    def features(self, obs: Observation) -> Tensor:
        return self.body(torch.cat([obs["nearby"] / _LEVELS, obs["features"]], 1)).relu()

    def logits(self, features: Tensor, obs: Observation) -> Tensor:
        moves = torch.arange(4, device=features.device)
        return self.actor(features).gather(1, (moves - obs["heading"][:, None]) % 4)


class PaperExplorer(ExplorerNetwork):
    """Sees the whole grid, with the finger on it."""

    def __init__(self, cells: int, answers: int) -> None:
        super().__init__(GridCNN.size, answers)
        self.body = GridCNN(cells)

    def view(self, probes: Probes, belief: Belief) -> dict[str, np.ndarray]:
        return {"image": probes.images()}

    def features(self, obs: Observation) -> Tensor:
        return self.body(obs["image"])


def make_explorer_network(cells: int, belief_size: int, answers: int, config: NetworkConfig) -> ExplorerNetwork:
    network = PaperExplorer(cells, answers) if config.network == "cnn" else PatchExplorer(cells, belief_size, answers)
    network.answer_loss = config.answer_loss if answers else 0.0
    network.get_parameter("actor.bias").data[4:] = config.answer_bias
    return network


def _nearby(grids: np.ndarray, fingers: np.ndarray) -> np.ndarray:
    """[N, _NEARBY_SIZE] int8: the patch's free cells, its contact cells, and the finger's position."""
    padded = np.pad(grids, ((0, 0), (_PATCH // 2,) * 2, (_PATCH // 2,) * 2), constant_values=UNKNOWN)
    patches = sliding_window_view(padded, (_PATCH, _PATCH), (1, 2))[np.arange(len(grids)), *fingers.T]
    readings = np.hstack([patches == FREE, patches == CONTACT]).reshape(len(grids), -1) * np.int8(_LEVELS)
    return np.hstack([readings, (7 * _LEVELS * (fingers / grids.shape[1] - 0.5)).round().astype(np.int8)])
