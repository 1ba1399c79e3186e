"""The discriminator for parts that may lie anywhere: it fits each outline, and learns what a fit is worth."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import entr
from torch import Tensor, nn

from common.model import mlp
from tactile_explorer.config import TaskConfig
from tactile_explorer.models.discriminators.base import Discriminator
from tactile_explorer.models.discriminators.learned import Classifier
from tactile_explorer.models.fitting import evidence as columns
from tactile_explorer.models.fitting.evidence import GUIDANCE_SIZE, fit_features
from tactile_explorer.models.fitting.kernels import Faces
from tactile_explorer.models.fitting.tracking import blank_fits, search_again, track
from tactile_explorer.sim.contact import Scenes
from tactile_explorer.task.belief import Belief
from tactile_explorer.task.grid import CONTACT, FREE, Probes

_ALL_ROUND = 0.95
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
    feature_size = GUIDANCE_SIZE + 2

    def __init__(self, faces: Faces, parts: int, task: TaskConfig, network: FitClassifier) -> None:
        self.network, self._faces, self._parts, self._task = network.eval(), faces, parts, task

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
        probabilities = self.network(torch.from_numpy(evidence))[0].cpu().numpy()
        doubt = np.log(1.001 - probabilities.max(1)) / 2
        features = np.column_stack([guidance, doubt, probes.last_touched]).astype(np.float32)
        return FittedBelief(probabilities, features, fits, evidence)
