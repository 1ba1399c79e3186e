"""Features of the fits: how well each part explains the grid, and where the explorer might feel next."""

import math

import numpy as np

from tactile_explorer.models.fitting.kernels import SAMPLES_PER_CELL, Faces, clearance_at, kernel, readings_of, to_face
from tactile_explorer.models.fitting.tracking import HYPOTHESIS_MARGIN, LOWEST_MISFIT, MISFIT, STALE_EXCESS, UNFITTED
from tactile_explorer.task.grid import STEPS

LEAST_MISFIT, EXCESS, FALSE_CONTACTS, FALSE_FREES, PASSED, TOUCHED, UNPASSED_RUN, UNTOUCHED_RUN, CONTACTS, READINGS = (
    range(10)
)
EVIDENCE_SIZE = 10
"""The columns of a part's features: the lowest fit error so far, and the current pose's excess over it. The contacts
and the free cells that the pose cannot explain. The shares of its border that the finger has passed, which rules out a
lug, and has touched, which rules out a cut; and the longest stretch without each. Last, the grid's counts."""

_SIGHT, _SURELY = 2, 0.6
GUIDANCE_SIZE = (2 * _SIGHT + 1) ** 2 + 9 + 6 + 2
"""Round the finger: the best pose's clearances, and the hypotheses' odds of contact. Then the ways to the nearest
border that is unpassed and untouched, and the shares that are."""

_PASSING, _TOUCHING = 2.2, 4
"""A free cell passes the border this near to it. A contact confirms this many cells of it on each side."""


def fit_features(
    faces: Faces, grids: np.ndarray, fingers: np.ndarray, fits: np.ndarray, parts: int
) -> tuple[np.ndarray, np.ndarray]:
    """The evidence [N, parts, ·] and the guidance [N, ·]."""
    evidence = np.zeros((len(grids), parts, EVIDENCE_SIZE), np.float32)
    guidance = np.zeros((len(grids), GUIDANCE_SIZE), np.float32)
    by_part = fits.reshape(len(grids), -1, parts, fits.shape[2])
    evidence[..., LEAST_MISFIT] = by_part[..., LOWEST_MISFIT].min(1)
    misfits, best_faces = by_part[..., MISFIT].min(1), np.arange(parts) + parts * by_part[..., MISFIT].argmin(1)
    evidence[..., EXCESS] = np.minimum(misfits - evidence[..., LEAST_MISFIT], 2 * STALE_EXCESS)
    plausible = misfits < np.minimum(misfits.min(1, keepdims=True) + HYPOTHESIS_MARGIN, UNFITTED / 2)
    _fit_features(faces, grids, fingers, fits, np.where(plausible, best_faces, -1), evidence, guidance)
    return evidence, guidance


def expected_contacts(guidance: np.ndarray) -> np.ndarray:
    """[N, 4]: the moves that nearly all hypotheses expect to touch."""
    return guidance[:, (2 * _SIGHT + 1) ** 2 + 4 + STEPS @ (3, 1)] > _SURELY


def turned_guidance(rows: np.ndarray, quarters: int) -> np.ndarray:
    """Rows that begin with the guidance, as seen after the grid is turned by `np.rot90` so many times."""
    turned, start = rows.copy(), 0
    for side in (2 * _SIGHT + 1, 3):
        square = rows[:, start : start + side**2].reshape(-1, side, side)
        turned[:, start : start + side**2] = np.rot90(square, quarters, (1, 2)).reshape(len(rows), -1)
        start += side**2
    for first in (start, start + 3):
        ways = (rows[:, first] + 1j * rows[:, first + 1]) * 1j**quarters
        turned[:, first], turned[:, first + 1] = ways.real, ways.imag
    return turned


def count_errors(faces: Faces, grids: np.ndarray, chosen: np.ndarray, fits: np.ndarray) -> np.ndarray:
    """[N, ·]: the evidence of one face for each grid, at the pose in `fits` [N, ·]."""
    evidence = np.zeros((len(grids), EVIDENCE_SIZE), np.float32)
    for grid, face, fit, row in zip(grids, chosen, fits, evidence, strict=True):
        readings, row[CONTACTS] = readings_of(grid)
        row[READINGS] = len(readings)
        _survey(faces, face, readings, fit, len(grid), row)
    return evidence


@kernel
def _fit_features(
    faces: Faces,
    grids: np.ndarray,
    fingers: np.ndarray,
    fits: np.ndarray,
    hypotheses: np.ndarray,
    evidence: np.ndarray,
    guidance: np.ndarray,
) -> None:
    for n in range(len(grids)):
        readings, contacts = readings_of(grids[n])
        leader, lead, leaders_marks = len(fits[n]), -UNFITTED, np.zeros((2, 0), np.bool_)
        for part in range(evidence.shape[1]):
            face, row = hypotheses[n, part], evidence[n, part]
            row[CONTACTS], row[READINGS] = contacts, len(readings)
            if face >= 0:
                marks = _survey(faces, face, readings, fits[n, face], len(grids[n]), row)
                if row[PASSED] - fits[n, face, MISFIT] > lead:
                    leader, lead, leaders_marks = face, row[PASSED] - fits[n, face, MISFIT], marks
        if lead > -UNFITTED:
            _guide(faces, fits[n], leader, leaders_marks, fingers[n], guidance[n])


@kernel
def _survey(faces: Faces, face: int, readings: np.ndarray, fit: np.ndarray, side: int, row: np.ndarray) -> np.ndarray:
    """Fill in a row of evidence. Returns [2, border]: what is passed and what is touched, or else out of reach."""
    pose, cos, sin, length = (fit[0], fit[1], fit[2]), math.cos(fit[2]), math.sin(fit[2]), faces.lengths[face]
    marks, half = np.zeros((2, length), np.bool_), (faces.clearances.shape[1] - 1) / 2
    for k in range(len(readings)):
        u, v = to_face(pose, cos, sin, readings[k, 0], readings[k, 1])
        clearance, touched = clearance_at(faces.clearances[face], u, v)[0], readings[k, 2] > 0
        if readings[k, 2] * clearance > 0.75 * faces.softness:
            row[FALSE_CONTACTS if touched else FALSE_FREES] += 1
        elif abs(clearance) < _PASSING:
            point = faces.nearest[face, round(SAMPLES_PER_CELL * u + half), round(SAMPLES_PER_CELL * v + half)]
            spread = _TOUCHING if touched else 1
            for near in range(point - spread, point + spread + 1):
                marks[int(touched), near % length] = True
    for point in range(length):
        u, v = faces.borders[face, point, 0], faces.borders[face, point, 1]
        x, y = pose[0] + cos * u - sin * v, pose[1] + sin * u + cos * v
        if not (0 <= x <= side - 1 and 0 <= y <= side - 1):
            marks[0, point], marks[1, point] = True, True
    for kind in range(2):
        run, longest, marked = 0, 0, 0
        for point in range(2 * length):
            run = 0 if marks[kind, point if point < length else point - length] else run + 1
            longest, marked = max(longest, run), marked + (run == 0)
        row[PASSED + kind], row[UNPASSED_RUN + kind] = marked / (2 * length), min(longest / length, 1.0)
    return marks


@kernel
def _guide(faces: Faces, fits: np.ndarray, leader: int, marks: np.ndarray, finger: np.ndarray, out: np.ndarray) -> None:
    near, total = (2 * _SIGHT + 1) ** 2, 0.0
    for face in range(len(fits)):
        weight = math.exp(2 * max(min(fits[leader, MISFIT] - fits[face, MISFIT], 0.0), -10.0))
        if weight < 0.05:
            continue
        pose, total = (fits[face, 0], fits[face, 1], fits[face, 2]), total + weight
        cos, sin, sight = math.cos(pose[2]), math.sin(pose[2]), _SIGHT if face == leader else 1
        for i in range(-sight, sight + 1):
            for j in range(-sight, sight + 1):
                u, v = to_face(pose, cos, sin, float(finger[0] + i), float(finger[1] + j))
                clearance = clearance_at(faces.clearances[face], u, v)[0]
                if max(abs(i), abs(j)) <= 1:
                    out[near + 3 * i + j + 4] += weight * min(max(-3 * clearance, -1.0), 1.0)
                if face == leader:
                    out[(2 * _SIGHT + 1) * (i + _SIGHT) + j + _SIGHT] = min(max(clearance / 2, -1.0), 2.0)
    for k in range(near, near + 9):
        out[k] /= total
    fit, border = fits[leader], faces.borders[leader]
    cos, sin = math.cos(fit[2]), math.sin(fit[2])
    u, v = to_face((fit[0], fit[1], fit[2]), cos, sin, float(finger[0]), float(finger[1]))
    for kind in range(2):
        du, dv, least, marked = 0.0, 0.0, 1e9, 0
        for point in range(marks.shape[1]):
            marked += marks[kind, point]
            squared = (border[point, 0] - u) ** 2 + (border[point, 1] - v) ** 2
            if squared < least and not marks[kind, point]:
                du, dv, least = border[point, 0] - u, border[point, 1] - v, squared
        distance, first = math.hypot(du, dv) + 0.5, near + 9 + 3 * kind
        out[first], out[first + 1] = 2 * (cos * du - sin * dv) / distance, 2 * (sin * du + cos * dv) / distance
        out[first + 2], out[near + 15 + kind] = math.log(distance), 2 * marked / marks.shape[1]
