"""What every explorer offers."""

import abc
from typing import Any, NamedTuple

import numpy as np

from common.registry import Registry
from tactile_explorer.config import Config
from tactile_explorer.models.discriminators.base import Discriminator
from tactile_explorer.models.explorer_networks import ExplorerNetwork
from tactile_explorer.sim.contact import Scenes
from tactile_explorer.task.belief import Belief
from tactile_explorer.task.grid import Probes
from tactile_explorer.task.move_masks import open_moves

EXPLORERS: Registry[type["Explorer"]] = Registry("explorer", "tactile_explorer.models.explorers")

FIRST_ANSWER = 4
"""Actions 0 to 3 are moves. Action `FIRST_ANSWER + k` ends the episode with the answer k."""


class ExplorerInput(NamedTuple):
    probes: Probes
    discriminator: Discriminator
    scenes: Scenes | None
    """Only to be passed on to the discriminator, in case that is the `gt` oracle."""
    rng: np.random.Generator
    belief: Belief
    deterministic: bool = False


class Explorer(abc.ABC):
    """Chooses the moves of a batch of fingers."""

    learns = False
    """Whether it needs training, and so a checkpoint."""
    network: ExplorerNetwork | None = None
    """The network that PPO trains."""
    own_discriminator: str | None = None
    """The discriminator that it always works with, whatever the settings say."""

    def __init__(self, config: Config, discriminator: Discriminator, classes: int) -> None:
        self.config, self.guide = config, discriminator

    @classmethod
    def training_defaults(cls, config: Config) -> dict[str, Any]:
        """The settings that it changes in a preset. The paper trains a fixed explorer's discriminator for 5 epochs."""
        return {"discriminator_epochs": 5} if config.cotraining.restart_each_round and not cls.learns else {}

    @abc.abstractmethod
    def act(self, inputs: ExplorerInput) -> np.ndarray:
        """[N]: an action for each finger."""

    def move(self, inputs: ExplorerInput) -> np.ndarray:
        """`act`, where an answer is not allowed."""
        return self.act(inputs)

    def probabilities(self, probes: Probes, belief: Belief) -> np.ndarray:
        """[N, classes]: those of the pair, which are the discriminator's unless the explorer answers itself."""
        return belief.probabilities

    def allowed_moves(self, probes: Probes, belief: Belief, in_training: bool = False) -> np.ndarray:
        """[N, 4]: the moves that its network chooses among."""
        if self.config.reward.mask_moves:
            return self.guide.move_mask(probes, belief, in_training)
        return np.ones((len(probes), 4), bool) if in_training else open_moves(probes)


def any_of(preferred: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A uniform choice among the preferred moves [N, 4], or among all where none is."""
    return (rng.random(preferred.shape) + preferred).argmax(1)
