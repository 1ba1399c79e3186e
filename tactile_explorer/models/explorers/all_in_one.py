"""One PPO policy with the four moves and an answer for each class, and no discriminator."""

from typing import Any

import numpy as np
import torch

from tactile_explorer.config import Config
from tactile_explorer.models.explorer_networks import ExplorerNetwork, make_explorer_network
from tactile_explorer.models.explorers.base import EXPLORERS, FIRST_ANSWER, ExplorerInput
from tactile_explorer.models.explorers.ppo import LearnedExplorer
from tactile_explorer.task.belief import Belief
from tactile_explorer.task.grid import Probes


@EXPLORERS.register("all_in_one")
class AllInOne(LearnedExplorer):
    own_discriminator = "dummy"

    @classmethod
    def training_defaults(cls, config: Config) -> dict[str, Any]:
        # With a cost for each step, an untrained policy does best by guessing at once.
        defaults = {"step_cost": 0.0}
        if config.networks.network != "cnn":
            # No discriminator rewards its progress, so a bonus for contacts keeps it exploring until it can answer.
            defaults |= {"answer_loss": 1.0, "contact_bonus": 0.04, "contact_bonus_share": 1.0, "ent_coef": 0.01}
            defaults |= {"num_envs": 256, "num_steps": 64, "num_minibatches": 16, "update_epochs": 1}
            defaults |= {"train_ep_len": 150, "total_timesteps": 12_000_000}
        return defaults

    def make_network(self, classes: int) -> ExplorerNetwork:
        return make_explorer_network(self.config.task.cells, classes, classes, self.config.networks)

    def move(self, inputs: ExplorerInput) -> np.ndarray:
        odds = self._given(inputs.probes, inputs.belief, answer=False)
        return (odds.argmax(1) if inputs.deterministic else odds.multinomial(1)[:, 0]).numpy()

    def probabilities(self, probes: Probes, belief: Belief) -> np.ndarray:
        return self._given(probes, belief, answer=True)[:, FIRST_ANSWER:].numpy()

    @torch.no_grad()
    def _given(self, probes: Probes, belief: Belief, answer: bool) -> torch.Tensor:
        """The action probabilities, given that it must answer or that it must move."""
        obs = self.network.observe(probes, belief, self.allowed_moves(probes, belief) & (not answer))
        obs["allowed"][:, FIRST_ANSWER:] = answer
        return self.network.distribution(obs).log_probs.exp()
