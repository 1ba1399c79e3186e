"""A network names the part. `--network` says which."""

from typing import Any

import numpy as np
import torch
from torch.special import entr

from tactile_explorer.assets.parts import Parts
from tactile_explorer.config import Config
from tactile_explorer.models.classifiers import Classifier, EmbeddingClassifier, MatchClassifier, PaperClassifier
from tactile_explorer.models.discriminators.base import DISCRIMINATORS, Discriminator
from tactile_explorer.models.discriminators.fitted import Fitted
from tactile_explorer.models.pose_table import PoseTable
from tactile_explorer.sim.contact import Scenes
from tactile_explorer.task.belief import Belief
from tactile_explorer.task.grid import Probes


@DISCRIMINATORS.register("learned")
class Learned(Discriminator):
    learns = True
    classifier: Classifier

    def __init__(self, network: Classifier) -> None:
        self.classifier, self.feature_size = network.eval(), network.feature_size

    @classmethod
    def create(cls, config: Config, parts: Parts) -> Discriminator:
        members, classes = cls.members(config), len(parts) + config.task.open_set
        if config.networks.network == "cnn":
            return cls(PaperClassifier(config.task.cells, classes, members, config.networks.dropout))
        if config.networks.network == "embedding":
            return cls(EmbeddingClassifier(config.task.cells, classes, members))
        # A part that may lie anywhere has too many poses for a table.
        if config.task.searches:
            return Fitted(config, parts, members)
        return cls(MatchClassifier(PoseTable.for_config(config, parts), members))

    @classmethod
    def members(cls, config: Config) -> int:
        return 1

    @classmethod
    def training_defaults(cls, config: Config) -> dict[str, Any]:
        if config.networks.network != "embedding":
            return (
                Fitted.training_defaults(config) if config.task.searches and config.networks.network == "fast" else {}
            )
        # This network can memorise the episodes that are under way, so a round holds far more finished ones.
        defaults = {"explorer_steps": 131_072, "add_prob": 0.25, "buffer_size": 28_000, "log_interval": 16}
        defaults |= {"discriminator_batch_size": 512, "discriminator_lr": 3e-3, "update_epochs": 1}
        # It knows only the kinds of grid that it was trained on, so it must also see episodes that go astray.
        return defaults | {"train_ep_len": 250, "total_timesteps": 20_000_000}

    def probabilities(self, grids: np.ndarray, scenes: Scenes | None = None) -> np.ndarray:
        return self._classify(grids, None)[0]

    def predict(self, probes: Probes, scenes: Scenes | None = None) -> Belief:
        return Belief(*self._classify(probes.grids, probes.fingers))

    @torch.no_grad()
    def lookahead(self, belief: Belief, probes: Probes, wanted: np.ndarray, scenes: Scenes | None = None) -> np.ndarray:
        rows = wanted.any(1)
        if not isinstance(self.classifier, MatchClassifier) or not rows.any():
            return super().lookahead(belief, probes, wanted, scenes)
        entropies = np.zeros(wanted.shape)
        after = self.classifier.predict_after_move(probes.grids[rows], probes.neighbours()[0][rows])
        entropies[rows] = entr(after).sum(3).mean(0).cpu().numpy()
        return entropies

    @torch.no_grad()
    def _classify(self, grids: np.ndarray, fingers: np.ndarray | None) -> Any:
        size = self.classifier.largest_batch
        batches = [slice(start, start + size) for start in range(0, len(grids), size)]
        outputs = [
            self.classifier(torch.from_numpy(grids[rows]), None if fingers is None else fingers[rows])
            for rows in batches
        ]
        return [torch.cat(column).cpu().numpy() for column in zip(*outputs, strict=True)]
