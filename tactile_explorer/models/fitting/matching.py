"""Fitting every part to a finished set of readings, with no promise of where it lies or that it is there at all."""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np
import shapely
from scipy.spatial import KDTree
from scipy.stats import binom

from tactile_explorer.assets.felt_outline import FeltOutline
from tactile_explorer.assets.parts import Parts, placed
from tactile_explorer.config import CONTACT_TOLERANCE_M, TaskConfig
from tactile_explorer.models.fitting.kernels import Faces, Pose, middle_pose, predicted_contacts, readings_of, refine
from tactile_explorer.models.fitting.tracking import MISFIT, blank_fits, search_again
from tactile_explorer.sim.contact import clearances_m

_ANCHORS, _TURNS = 3, 36
_FLIP_PENALTY = 0.3
"""Added to the misfit of a turned-over face, so that a part with a mirror symmetry is reported face up."""
_CLUSTER_CELLS = 2.5
"""Errors this near to each other count as one cluster. Noise is scattered, while a wrong shape errs in one place."""
_FELT_WITHIN_CELLS = 3.0


@dataclass(frozen=True)
class Match:
    """The best pose of one part."""

    face: int
    pose: Pose
    """In cells."""
    outline: shapely.Geometry
    """The part at that pose, in metres."""
    misfit: float
    """The readings that it gets wrong, with near misses counting in part."""
    p_value: float
    """The chance that sensor noise alone leaves so many readings unexplained."""
    loose_p_value: float
    """The same at three times the tolerance. If that is small too, no error of calibration explains the readings."""
    felt_share: float
    """The share of the touchable outline that has a contact nearby."""


class Matcher:
    """`faces` must allow any position."""

    def __init__(self, parts: Parts, faces: Faces, task: TaskConfig, error_rate: float) -> None:
        self._faces, self._task, self._error_rate, self._count = faces, task, error_rate, len(parts)
        self._outlines = parts.faces(task.flip).outlines
        self._centroids = [FeltOutline(outline, task.reach_m).middle / task.cell_m for outline in self._outlines]

    def match(
        self, grid: np.ndarray, contacts_m: np.ndarray | None = None, tolerance_m: float = CONTACT_TOLERANCE_M
    ) -> list[Match]:
        """One match for each part.

        If the probe measures its contacts, `contacts_m` [N, 2] replace the grid's, and may be off by `tolerance_m`.
        """
        readings, contacts = readings_of(grid)
        softness, tolerance = self._faces.softness, 0.75 * self._faces.softness
        if contacts_m is not None:
            # A measured contact is on the border itself, so it is both a contact and a free reading.
            on_border = [np.insert(contacts_m / self._task.cell_m, 2, sign, axis=1) for sign in (1, -1)]
            readings = np.vstack([*on_border, readings[contacts:]])
            softness = tolerance = tolerance_m / self._task.cell_m
        fits = blank_fits(1, len(self._outlines))
        search_again(self._faces, grid[None], fits, np.ones(fits.shape[:2], bool), _ANCHORS)
        matches = []
        for part in range(self._count):
            candidates = []
            for face in range(part, len(self._outlines), self._count):
                for pose in self._best_turns(face, tuple(fits[0, face, :MISFIT].tolist()), readings):
                    for scale in (2.5, 1.0):
                        pose, misfit = refine(
                            self._faces._replace(softness=scale * softness), face, readings, pose, 0.0
                        )
                    candidates.append((misfit + _FLIP_PENALTY * (face != part), face, pose))
            _, face, pose = min(candidates)
            match = self._measure(face, pose, readings, softness, tolerance, contacts_m is not None)
            if contacts_m is None:
                pose = middle_pose(self._faces, face, readings, pose)
                match = dataclasses.replace(match, pose=pose, outline=self._placed(face, pose))
            matches.append(match)
        return matches

    def follow(self, face: int, pose: Pose, grid: np.ndarray) -> tuple[Pose, float]:
        """The best pose near `pose` for a grid that has grown, and its misfit."""
        return refine(self._faces, face, readings_of(grid)[0], pose, 0.0)

    def contact_map(self, face: int, pose: Pose) -> np.ndarray:
        """[cells, cells] bool: where the finger would touch."""
        return predicted_contacts(self._faces, face, pose, self._task.cells)

    def _best_turns(self, face: int, pose: Pose, readings: np.ndarray) -> list[Pose]:
        """The best poses among turns about the centroid, as a search can miss a nearly symmetric part's best."""
        centroid = self._centroids[face]
        centre = complex(*pose[:2]) + centroid * np.exp(1j * pose[2])
        found = []
        for yaw in (pose[2] + 2 * math.pi * np.arange(_TURNS) / _TURNS).tolist():
            origin = complex(centre - centroid * np.exp(1j * yaw))
            found.append(refine(self._faces, face, readings, (origin.real, origin.imag, yaw), 0.0))
        least = min(misfit for _, misfit in found)
        return [turned for turned, misfit in found if misfit <= least + 2]

    def _placed(self, face: int, pose: Pose) -> shapely.Geometry:
        return placed(self._outlines[face], pose[2], pose[0] * self._task.cell_m, pose[1] * self._task.cell_m)

    def _measure(
        self, face: int, pose: Pose, readings: np.ndarray, softness: float, tolerance: float, measured: bool
    ) -> Match:
        cell_m, (x, y, yaw) = self._task.cell_m, pose
        outline = self._placed(face, pose)
        points, signs = readings[:, :2], readings[:, 2]
        depths = signs * clearances_m(outline, shapely.points(points * cell_m), self._task.reach_m) / cell_m
        border = self._faces.borders[face, : self._faces.lengths[face], :2] @ (1, 1j) * np.exp(1j * yaw) + complex(x, y)
        explained_contacts = points[(signs > 0) & (depths <= tolerance)]
        gaps = KDTree(explained_contacts).query(np.column_stack([border.real, border.imag]))[0]
        # A measuring probe can trigger by mistake, but it cannot have been inside the part.
        possible = not (measured and (depths[signs < 0] > 3 * tolerance).any())
        return Match(
            face,
            pose,
            outline,
            float(((depths / softness).clip(0, 1) ** 2).sum()),
            possible * self._p_value(points, signs, depths, tolerance),
            possible * self._p_value(points, signs, depths, 3 * tolerance),
            float((gaps <= _FELT_WITHIN_CELLS).mean()),
        )

    def _p_value(self, points: np.ndarray, signs: np.ndarray, depths: np.ndarray, tolerance: float) -> float:
        """The least of three tests: on the false contacts, on the false free cells, and on their largest cluster."""
        wrong, rate = depths > tolerance, self._error_rate
        if not wrong.any():
            return 1.0
        # A long search path far from the part must not excuse errors on its outline.
        near = depths > -_CLUSTER_CELLS
        false_contacts, false_frees = (wrong & (signs > 0)).sum(), (wrong & (signs < 0)).sum()
        scattered = min(
            binom.sf(false_contacts - 1, (near & (signs < 0)).sum() + false_contacts, rate),
            binom.sf(false_frees - 1, (signs > 0).sum() + false_frees, rate),
        )
        errors, neighbours = (
            KDTree(among).query_ball_point(points[wrong], _CLUSTER_CELLS, return_length=True)
            for among in (points[wrong], points)
        )
        # A real set-up's higher error rate excuses scattered errors, but only the sensor's own noise a cluster.
        noise = max(self._task.sensor_noise, 0.001)
        clustered = near.sum() * noise * binom.sf(errors - 2, neighbours - 1, noise).min()
        return float(min(scattered, clustered if errors.max() > 1 else 1.0))
