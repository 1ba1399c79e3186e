"""Checking a name against the part's outline, and finding where the part lies."""

import functools
from dataclasses import dataclass
from typing import Literal

import numpy as np
import shapely
from scipy.special import expit, softmax
from scipy.stats import binom

from tactile_explorer.assets.parts import Parts, placed
from tactile_explorer.config import MethodConfig, TaskConfig
from tactile_explorer.models.discriminators.fitted import FittedBelief
from tactile_explorer.models.fitting import evidence as columns
from tactile_explorer.models.fitting.faces import ANYWHERE_CELLS, prepare_faces
from tactile_explorer.models.fitting.kernels import Faces, middle_pose, readings_of
from tactile_explorer.models.fitting.matching import Match, Matcher
from tactile_explorer.models.fitting.tracking import MISFIT, blank_fits, search_again
from tactile_explorer.sim.approach import count_bits, sampled_contact_maps
from tactile_explorer.task.belief import Belief
from tactile_explorer.task.grid import CONTACT, FREE

Status = Literal["known", "unknown", "empty", "unsure"]

_DOUBTED_SHARE = 0.001
"""Noise alone leaves more contacts unexplained, or more free cells, in at most this share of episodes."""
_LEAST_CONFIDENCE_ALL_ROUND = 0.75
_ANCHORS = 3

_LOG_ODDS_PER_ERROR = 2.0
_EVEN_ODDS_SHARE, _LOG_ODDS_PER_SHARE = 0.2, 13.0
"""A stretch of outline that fits a part is as likely to be a stranger's when it is this share of the whole, and the
odds rise with the share. Chosen on simulated recordings of random polygons."""
_PRIOR_WEIGHT = 0.8
"""The chance that a recorded part lies where the task says, which is what a discriminator assumes."""
_ALL_ROUND_SHARE = 0.9


@dataclass(frozen=True)
class Pose:
    """A point (px, py) of the part's file, in metres, lies at R(yaw) · (px, -py if flipped else py) + (x, y)."""

    x_m: float
    y_m: float
    yaw_rad: float
    flipped: bool


@dataclass(frozen=True)
class Identification:
    status: Status
    confidence: float
    prediction: int | None = None
    """The likeliest part, also if it is unsure of it, provided that a pose of it explains the grid."""
    pose: Pose | None = None
    outline: shapely.Geometry | None = None
    """The part where it was found, in the workspace."""
    best_guess: int | None = None
    """From `verify`: the part that fits best, however badly."""
    reason: str = ""
    """From `verify`: why the status is not "known"."""


class PoseVerifier:
    """Whatever the discriminator, a part is named only if some pose of it explains what was felt.

    `conclude` ends a simulated episode, in which the table holds what the task says. `verify` is for a real table,
    where the part may lie elsewhere or be none of the set.
    """

    def __init__(self, parts: Parts, task: TaskConfig, method: MethodConfig) -> None:
        self._parts, self._task, self._tolerance_cells = parts, task, method.tolerance_cells
        self._error_rate = max(task.sensor_noise, method.bayes_error_rate or 0, 0.001)

    @functools.cached_property
    def matcher(self) -> Matcher:
        return Matcher(self._parts, self.faces._replace(largest_shift=ANYWHERE_CELLS), self._task, self._error_rate)

    @functools.cached_property
    def faces(self) -> Faces:
        return prepare_faces(self._parts, self._task, self._tolerance_cells)

    def conclude(self, grids: np.ndarray, belief: Belief, answers: np.ndarray) -> list[Identification]:
        """`answers` [N] has the class that the agent stopped with, or -1 where it had not stopped."""
        guesses, parts = np.where(answers >= 0, answers, belief.prediction), len(self._parts)
        # On the paper's task a cut episode's guess stands, if it is likelier than not.
        sure = (answers >= 0) | ((belief.confidence > 0.5) & (not self._task.searches))
        sure &= ~belief.exhausted | (belief.confidence >= _LEAST_CONFIDENCE_ALL_ROUND)
        fits = (
            belief.fits.copy() if isinstance(belief, FittedBelief) else blank_fits(len(grids), len(self.faces.lengths))
        )
        wanted = np.arange(fits.shape[1]) % parts == guesses[:, None]
        search_again(self.faces, grids, fits, wanted, _ANCHORS)
        faces = np.where(wanted, fits[..., MISFIT].round(1), np.inf).argmin(1)
        fits = fits[np.arange(len(grids)), faces]
        explained = wanted.any(1) & self._within_noise(columns.count_errors(self.faces, grids, faces, fits))
        identifications = []
        for row, (guess, confidence) in enumerate(zip(guesses.tolist(), belief.confidence.tolist(), strict=True)):
            if not (grids[row] == CONTACT).any():
                identifications.append(self._without_contact(grids[row]))
            elif guess == parts:
                identifications.append(Identification("unknown" if sure[row] else "unsure", confidence))
            elif not explained[row]:
                identifications.append(Identification("unsure", 0.0))
            elif not sure[row]:
                identifications.append(Identification("unsure", confidence, guess))
            else:
                identifications.append(
                    Identification("known", confidence, guess, *self._place(grids[row], faces[row], fits[row]))
                )
        return identifications

    def verify(
        self,
        grid: np.ndarray,
        matches: list[Match],
        prior: np.ndarray | None = None,
        stopped: bool = False,
        sure: float = 0.98,
    ) -> Identification:
        """Weigh `matcher`'s fits against each other and against a stranger.

        A name needs the confidence `sure`, and is never given if the run was `stopped`.
        `prior` [parts] is a discriminator's belief. It helps to choose among the parts, and never against a stranger.
        """
        if not matches:
            early = Identification("unsure", 0.0, reason="it was stopped before it had touched anything")
            return early if stopped else self._without_contact(grid)
        weights = 1.0 if prior is None else _PRIOR_WEIGHT * prior + (1 - _PRIOR_WEIGHT) / len(matches)
        shares = softmax(np.log(weights) - _LOG_ODDS_PER_ERROR * np.array([match.misfit for match in matches]))
        part = int(shares.argmax())
        match, names = matches[part], self._parts.names
        guess = functools.partial(Identification, outline=match.outline, best_guess=part)
        loose_p_value = max(other.loose_p_value for other in matches)
        if loose_p_value < _DOUBTED_SHARE and self._task.open_set:
            return guess("unknown", 1 - loose_p_value, reason="no part of the set has the outline that was felt")
        if match.p_value < _DOUBTED_SHARE:
            nearly = "nearly, but not within the tolerance" if loose_p_value >= _DOUBTED_SHARE else "best, but badly"
            return guess("unsure", 0.0, reason=f"{names[part]} fits {nearly}")
        confidence = float(shares[part] * expit(_LOG_ODDS_PER_SHARE * (match.felt_share - _EVEN_ODDS_SHARE)))
        if stopped:
            reason = "it was stopped before it had been all the way round"
        elif match.felt_share < _ALL_ROUND_SHARE and self._sticks_out(match.outline):
            reason = f"{names[part]} fits, but only if it lies partly outside the workspace"
        elif shares[part] < sure:
            reason = f"{names[part]} and {names[np.argsort(-shares, kind='stable')[1]]} both fit"
        elif confidence < sure:
            reason = f"{names[part]} fits, but only {match.felt_share:.0%} of its outline was felt"
        else:
            return guess("known", confidence, part, self._file_pose(match.face, match.pose))
        return guess("unsure", confidence, part, reason=reason)

    def is_settled(self, matches: list[Match], found: Identification) -> bool:
        """Whether more readings could not change `found`: no part fits, or just one does and was felt all round."""
        fitting = [match for match in matches if match.p_value >= _DOUBTED_SHARE]
        all_round = all(match.felt_share >= _ALL_ROUND_SHARE for match in fitting)
        return not fitting or (found.status == "known" and len(fitting) == 1 and all_round)

    def expected_contacts(self, matches: list[Match]) -> np.ndarray:
        """[cells, cells] bool: where any part that explains the readings would be touched."""
        maps = [
            self.matcher.contact_map(match.face, match.pose) & (match.p_value >= _DOUBTED_SHARE) for match in matches
        ]
        return np.logical_or.reduce(maps)

    def _sticks_out(self, outline: shapely.Geometry) -> bool:
        bounds = np.array(outline.bounds)
        return bool(bounds.min() < -self._task.cell_m or bounds.max() > self._task.workspace_m + self._task.cell_m)

    def _within_noise(self, evidence: np.ndarray) -> np.ndarray:
        contacts, readings = evidence[:, columns.CONTACTS], evidence[:, columns.READINGS]
        false_contacts, false_frees = evidence[:, columns.FALSE_CONTACTS], evidence[:, columns.FALSE_FREES]
        truly_touching = contacts - false_contacts + false_frees
        return (
            (false_contacts <= binom.isf(_DOUBTED_SHARE, readings - truly_touching, self._error_rate))
            & (false_frees <= binom.isf(_DOUBTED_SHARE, truly_touching, self._error_rate))
            & (contacts - false_contacts > np.maximum(false_contacts, 1))
        )

    def _without_contact(self, grid: np.ndarray) -> Identification:
        """Empty, with the confidence that the finger would have met a part."""
        if not self._task.open_set:
            return Identification("unsure", 0.0, reason="nothing was touched")
        met = np.bitwise_or.reduce(self._contact_maps[grid == FREE])
        confidence = float(count_bits(met) / (64 * len(met) + 1))
        status: Status = "empty" if confidence >= self._task.terminal_confidence else "unsure"
        return Identification(status, confidence, reason="nothing was touched")

    @functools.cached_property
    def _contact_maps(self) -> np.ndarray:
        return sampled_contact_maps(self._parts, self._task)

    def _place(self, grid: np.ndarray, face: int, fit: np.ndarray) -> tuple[Pose | None, shapely.Geometry]:
        x, y, yaw = pose = middle_pose(self.faces, face, readings_of(grid)[0], tuple(fit[:3].tolist()))
        shape = self._parts.faces(self._task.flip).outlines[face]
        return self._file_pose(face, pose), placed(shape, yaw, x * self._task.cell_m, y * self._task.cell_m)

    def _file_pose(self, face: int, pose: tuple[float, float, float]) -> Pose | None:
        """A fit's pose, which is in cells and of the recentred outline, as that of the part's file."""
        if self._parts.origins_m is None:
            return None
        (flipped, part), (x, y, yaw) = divmod(int(face), len(self._parts)), pose
        origin = complex(*self._parts.origins_m[part])
        shift = complex(x, y) * self._task.cell_m - np.exp(1j * yaw) * (origin.conjugate() if flipped else origin)
        return Pose(float(shift.real), float(shift.imag), yaw % (2 * np.pi), bool(flipped))
