"""A network chooses the moves, and PPO trains it."""

import numpy as np

from tactile_explorer.config import Config
from tactile_explorer.models.discriminators.base import Discriminator
from tactile_explorer.models.explorer_networks import ExplorerNetwork
from tactile_explorer.models.explorers.base import EXPLORERS, Explorer, ExplorerInput


@EXPLORERS.register("ppo")
class LearnedExplorer(Explorer):
    learns = True
    network: ExplorerNetwork

    def __init__(self, config: Config, discriminator: Discriminator, classes: int) -> None:
        super().__init__(config, discriminator, classes)
        self.network = self.make_network(classes)

    def make_network(self, classes: int) -> ExplorerNetwork:
        return self.guide.explorer_network(self.config, classes)

    def act(self, inputs: ExplorerInput) -> np.ndarray:
        probes, belief = inputs.probes, inputs.belief
        # Paired with another discriminator, the network still reads the beliefs of the one that it was trained with.
        if inputs.discriminator is not self.guide:
            belief = self.guide.predict(probes, inputs.scenes)
        obs = self.network.observe(probes, belief, self.allowed_moves(probes, belief))
        return self.network.act(obs, inputs.deterministic).cpu().numpy()
