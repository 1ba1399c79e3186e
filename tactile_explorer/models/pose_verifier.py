"""Checking a name against the part's outline, and finding where the part lies."""

import functools
from dataclasses import dataclass
from typing import Literal

import numpy as np
import shapely
from scipy.stats import binom
from shapely import affinity

from tactile_explorer.assets.parts import Parts, mirrored
from tactile_explorer.config import Config
from tactile_explorer.models.discriminators.fitted import FittedBelief
from tactile_explorer.models.fitting import evidence as columns
from tactile_explorer.models.fitting.faces import prepare_faces
from tactile_explorer.models.fitting.kernels import Faces, readings_of, refine
from tactile_explorer.models.fitting.tracking import MISFIT, blank_fits, search_again
from tactile_explorer.sim.approach import count_bits, sampled_contact_maps
from tactile_explorer.task.belief import Belief
from tactile_explorer.task.grid import CONTACT, FREE

Status = Literal["known", "unknown", "empty", "unsure"]

_DOUBTED_SHARE = 0.001
"""Noise alone leaves more contacts unexplained, or more free cells, in at most this share of episodes."""
_LEAST_CONFIDENCE_ALL_ROUND = 0.75
_ANCHORS = 3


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


class PoseVerifier:
    """Whatever the discriminator, a part is named only if some pose of it explains what was felt."""

    def __init__(self, parts: Parts, config: Config) -> None:
        self._parts, self._task, self._tolerance_cells = parts, config.task, config.method.tolerance_cells
        self._error_rate = max(config.task.sensor_noise, config.method.bayes_error_rate or 0, 0.001)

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
            return Identification("unsure", 0.0)
        met = np.bitwise_or.reduce(self._contact_maps[grid == FREE])
        confidence = float(count_bits(met) / (64 * len(met) + 1))
        return Identification("empty" if confidence >= self._task.terminal_confidence else "unsure", confidence)

    @functools.cached_property
    def _contact_maps(self) -> np.ndarray:
        return sampled_contact_maps(self._parts, self._task)

    def _place(self, grid: np.ndarray, face: int, fit: np.ndarray) -> tuple[Pose | None, shapely.Geometry]:
        # A fit stops at the edge of the poses that explain the grid. With a margin it goes on to their middle.
        demanding = self.faces._replace(margin=0.5, softness=self.faces.softness + 0.5)
        (x, y, yaw), _ = refine(demanding, face, readings_of(grid)[0], tuple(fit[:3].tolist()), 0.0)
        (flipped, part), centre = divmod(int(face), len(self._parts)), complex(x, y) * self._task.cell_m
        shape = mirrored(self._parts.outlines[part]) if flipped else self._parts.outlines[part]
        outline = placed(shape, yaw, centre.real, centre.imag)
        if self._parts.origins_m is None:
            return None, outline
        origin = complex(*self._parts.origins_m[part])
        shift = centre - np.exp(1j * yaw) * (origin.conjugate() if flipped else origin)
        return Pose(float(shift.real), float(shift.imag), yaw % (2 * np.pi), bool(flipped)), outline


def placed(outline: shapely.Geometry, yaw_rad: float, x_m: float, y_m: float) -> shapely.Geometry:
    return affinity.translate(affinity.rotate(outline, yaw_rad, (0, 0), use_radians=True), x_m, y_m)
