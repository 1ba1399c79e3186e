"""What `bayes` and `learned` use for parts that may lie anywhere: it fits each outline to the grid."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.special import entr
from torch import Tensor, nn

from common.model import mlp
from tactile_explorer.assets.parts import Parts
from tactile_explorer.config import Config
from tactile_explorer.models.classifiers import Classifier
from tactile_explorer.models.discriminators.base import Discriminator
from tactile_explorer.models.explorer_networks import EgocentricExplorer, ExplorerNetwork
from tactile_explorer.models.fitting import evidence as columns
from tactile_explorer.models.fitting.evidence import GUIDANCE_SIZE, expected_contacts, fit_features
from tactile_explorer.models.fitting.faces import prepare_faces
from tactile_explorer.models.fitting.tracking import blank_fits, search_again, track
from tactile_explorer.sim.contact import Scenes
from tactile_explorer.task.belief import Belief
from tactile_explorer.task.grid import CONTACT, FREE, Probes
from tactile_explorer.task.move_masks import moves_near_contacts, productive_moves, without_redundant_contacts

_ALL_ROUND = 0.95
_FARTHEST_FROM_A_CONTACT_CELLS = 10
_FEWEST_CONTACTS = 7
"""With fewer, nearly any pose of any part fits."""


@dataclass
class FittedBelief(Belief):
    fits: np.ndarray
    """[N, faces, ·]: the best pose of each face so far, from which the next move's fit starts."""
    evidence: np.ndarray
    """[N, parts, ·]."""

    @property
    def exhausted(self) -> np.ndarray:
        """Whether the finger has been all the way round the likeliest part. More moves would only gather noise."""
        parts = self.probabilities[:, : self.evidence.shape[1]].argmax(1)
        shares = self.evidence[np.arange(len(parts)), parts][:, [columns.PASSED, columns.TOUCHED]]
        return shares.min(1) >= _ALL_ROUND


class FitClassifier(Classifier):
    """From each part's evidence to its log-odds against an unknown part.

    It starts as a fixed rule, by which errors count against a part and a confirmed border counts for it. The members
    learn what to add to that.
    """

    def __init__(self, open_set: bool, error_rate: float, members: int) -> None:
        super().__init__(lambda: mlp([columns.CONTACTS + 2, 32, 32, 1], nn.SiLU, output_gain=0.0), members)
        self._open_set, self._error_rate = open_set, error_rate

    def _logits(self, described: Tensor) -> Tensor:
        evidence = described.to(next(self.parameters()).device)
        misfit, noise = evidence[..., columns.LEAST_MISFIT], self._error_rate * evidence[..., columns.READINGS]
        excess = misfit - misfit.amin(1, keepdim=True)
        rule = 4 * evidence[..., columns.PASSED] + 3 * evidence[..., columns.TOUCHED] - 2 * (misfit - noise) - 0.7
        shares = 2 * evidence[..., columns.PASSED : columns.CONTACTS]
        errors = evidence[..., : columns.PASSED].clamp(max=12) / 2
        # The number of contacts is left out: it tells of the explorer's habits, and would mislead with another.
        inputs = torch.cat([shares, errors, torch.stack([excess.clamp(max=8) / 2, noise], -1)], -1)
        logits = rule + 3 * super()._logits(inputs)
        return nn.functional.pad(logits, (0, self._open_set))


class Fitted(Discriminator):
    """A small network turns each fit's errors into class probabilities. With no `members` it keeps its fixed rule."""

    feature_size = GUIDANCE_SIZE + 2
    learns_from_grids = False

    def __init__(self, config: Config, parts: Parts, members: int = 0) -> None:
        self._task, self._parts = config.task, len(parts)
        self._faces = prepare_faces(parts, config.task, config.method.tolerance_cells)
        error_rate = config.method.bayes_error_rate or config.task.sensor_noise
        self._network = FitClassifier(config.task.open_set, error_rate, max(members, 1)).eval()
        self.classifier = self._network if members else None

    @classmethod
    def training_defaults(cls, config: Config) -> dict[str, Any]:
        # Confirming an outline takes a hundred moves, in which the probability hardly rises but its log-odds do.
        defaults: dict[str, Any] = {"reward_type": "true_log_odds", "step_cost": 0.01, "train_ep_len": 250}
        # By then the finger could have been round twice, so it is better off saying that it is unsure.
        defaults |= {"max_ep_len": 7 * config.task.cells}
        # Without a cost it settles on touching every cell of an outline, where one in five would do.
        defaults |= {"contact_cost": 0.05, "contact_bonus": 0.07, "contact_bonus_share": 0.25, "final_ent_share": 0.2}
        defaults |= {"eval_episodes": 400, "running_stat_len": 500}
        defaults |= {"num_envs": 256, "explorer_steps": 8192, "add_prob": 0.2, "buffer_size": 24_576}
        return defaults | {"discriminator_batch_size": 256, "discriminator_lr": 3e-3, "total_timesteps": 1_500_000}

    def explorer_network(self, config: Config, classes: int) -> ExplorerNetwork:
        if config.networks.network == "cnn":
            return super().explorer_network(config, classes)
        return EgocentricExplorer(self.feature_size)

    def move_mask(self, probes: Probes, belief: Belief, in_training: bool) -> np.ndarray:
        stays_near = self._task.start_on_border and not in_training
        moves = moves_near_contacts(probes, _FARTHEST_FROM_A_CONTACT_CELLS) if stays_near else productive_moves(probes)
        return without_redundant_contacts(moves, probes.grids, probes.fingers, expected_contacts(belief.features))

    def classifier_inputs(self, probes: Probes, belief: Belief) -> np.ndarray:
        assert isinstance(belief, FittedBelief)
        return belief.evidence

    def probabilities(self, grids: np.ndarray, scenes: Scenes | None = None) -> np.ndarray:
        probes = Probes.blank(len(grids), grids.shape[1])
        probes.grids = np.ascontiguousarray(grids)
        return self.predict(probes).probabilities

    def predict(self, probes: Probes, scenes: Scenes | None = None) -> FittedBelief:
        fits = blank_fits(len(probes), len(self._faces.lengths))
        return self._fit(probes, fits, np.full(len(fits), fits.shape[1]))

    def update(self, belief: Belief, probes: Probes, scenes: Scenes | None = None) -> FittedBelief:
        assert isinstance(belief, FittedBelief)
        # Searches are most of a move's cost, and it is contacts that make them worth it.
        searches = probes.last_touched | (probes.fingers.sum(1) % 8 == 0)
        return self._fit(probes, belief.fits.copy(), searches.astype(np.int64))

    def lookahead(self, belief: Belief, probes: Probes, wanted: np.ndarray, scenes: Scenes | None = None) -> np.ndarray:
        """The fits follow each imagined reading, with no search. Contact and free count as equally likely."""
        assert isinstance(belief, FittedBelief)
        entropies, rows = np.zeros(wanted.shape), wanted.nonzero()[0]
        imagined, (i, j) = probes[rows], probes.neighbours()[0][wanted].T
        for reading in (FREE, CONTACT) if len(rows) else ():
            imagined.grids[np.arange(len(rows)), i, j] = reading
            track(self._faces, imagined.grids, fits := belief.fits[rows], np.zeros_like(rows), _FEWEST_CONTACTS)
            entropies[wanted] += entr(self._belief(imagined, fits).probabilities).sum(1) / 2
        return entropies

    def _fit(self, probes: Probes, fits: np.ndarray, searches: np.ndarray) -> FittedBelief:
        track(self._faces, probes.grids, fits, searches, _FEWEST_CONTACTS)
        belief = self._belief(probes, fits)
        # A search can miss. So every face gets another before an answer, unless that rests on a confirmed outline.
        confirmed = self._task.open_set & (belief.prediction < self._parts)
        if (sure := (belief.confidence >= self._task.terminal_confidence) & ~confirmed).any():
            probes, fits = probes[sure], fits[sure]
            search_again(self._faces, probes.grids, fits, np.ones(fits.shape[:2], bool), 1)
            belief[sure] = self._belief(probes, fits)
        return belief

    @torch.no_grad()
    def _belief(self, probes: Probes, fits: np.ndarray) -> FittedBelief:
        evidence, guidance = fit_features(self._faces, probes.grids, probes.fingers, fits, self._parts)
        probabilities = self._network(torch.from_numpy(evidence))[0].cpu().numpy()
        doubt = np.log(1.001 - probabilities.max(1)) / 2
        features = np.column_stack([guidance, doubt, probes.last_touched]).astype(np.float32)
        return FittedBelief(probabilities, features, fits, evidence)
