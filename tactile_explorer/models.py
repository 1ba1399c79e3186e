"""The learned explorers. Actions 0 to 3 are moves; the all-in-one policy has one more for each answer."""

import numba
import numpy as np
import torch
from torch import Tensor, nn

from common.distributions import Categorical
from common.envs.base import Observation
from common.model import ActorCritic, Prediction, mlp, orthogonal
from tactile_explorer.config import NetworkConfig
from tactile_explorer.discriminators.base import Belief
from tactile_explorer.encoders import GridCNN, ReadingSum
from tactile_explorer.grid import CONTACT, FREE, Probes

_PATCH = 9


class ExplorerNetwork(ActorCritic):
    """An actor and a critic on `size` shared features."""

    def __init__(self, size: int, answers: int) -> None:
        super().__init__()
        self.answers = answers
        self.actor, self.critic = orthogonal(nn.Linear(size, 4 + answers), 0.01), orthogonal(nn.Linear(size, 1), 1.0)
        # An untrained policy that answers at once would never feel enough to learn from.
        self.get_parameter("actor.bias").data[4:] = -5.0

    def observe(self, probes: Probes, belief: Belief, masked: bool) -> Observation:
        """The network's input. With `masked`, it does not push into a known contact while another move is open."""
        allowed = np.ones((len(probes), 4 + self.answers), bool)
        if masked:
            open_moves = probes.neighbours()[1] != CONTACT
            allowed[:, :4] = open_moves | ~open_moves.any(1, keepdims=True)
        groups = self.view(probes, belief) | {"allowed": allowed}
        return {name: torch.from_numpy(group) for name, group in groups.items()}

    def view(self, probes: Probes, belief: Belief) -> dict[str, np.ndarray]:
        raise NotImplementedError

    def features(self, obs: Observation) -> Tensor:
        raise NotImplementedError

    def forward(self, obs: Observation) -> Prediction:
        features = self.features(obs)
        return Prediction(Categorical(self.actor(features), obs["allowed"]), self.critic(features).squeeze(1))


class PatchExplorer(ExplorerNetwork):
    """Sees the cells round the finger, where the finger is, and what the discriminator believes."""

    def __init__(self, cells: int, belief_size: int, answers: int) -> None:
        super().__init__(128, answers)
        # With no discriminator to sum up the grid, the all-in-one policy does that itself.
        self.readings = ReadingSum(cells, 128) if answers else None
        self.body = mlp([2 * _PATCH**2 + 2 + belief_size + (128 if answers else 0), 192, 128], output_gain=2**0.5)

    def view(self, probes: Probes, belief: Belief) -> dict[str, np.ndarray]:
        nearby = _describe(probes.grids, probes.fingers, belief.probabilities, belief.features)
        return {"nearby": nearby, "grid": probes.grids.copy()} if self.answers else {"nearby": nearby}

    def features(self, obs: Observation) -> Tensor:
        inputs = obs["nearby"] if self.readings is None else torch.cat([obs["nearby"], self.readings(obs["grid"])], 1)
        return self.body(inputs).relu()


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
    return PatchExplorer(cells, belief_size, answers) if config.network == "fast" else PaperExplorer(cells, answers)


@numba.njit(cache=True)
def _describe(grids: np.ndarray, fingers: np.ndarray, probabilities: np.ndarray, features: np.ndarray) -> np.ndarray:
    """[N, ·]: the patch's free and contact cells (both beyond the grid), the finger's position and the belief."""
    cells, patch_end = grids.shape[1], 2 * _PATCH**2
    features_start = patch_end + 2 + probabilities.shape[1]
    rows = np.zeros((len(grids), features_start + features.shape[1]), np.float32)
    for n in range(len(grids)):
        row = rows[n]
        for k in range(_PATCH**2):
            i, j = fingers[n, 0] + k // _PATCH - _PATCH // 2, fingers[n, 1] + k % _PATCH - _PATCH // 2
            outside = not (0 <= i < cells and 0 <= j < cells)
            row[2 * k] = outside or grids[n, i, j] == FREE
            row[2 * k + 1] = outside or grids[n, i, j] == CONTACT
        for axis in range(2):
            row[patch_end + axis] = 8 * (fingers[n, axis] / cells - 0.5)
        for k in range(probabilities.shape[1]):
            row[patch_end + 2 + k] = 2 * probabilities[n, k]
        for k in range(features.shape[1]):
            row[features_start + k] = 0.3 * features[n, k]
    return rows
