"""Keeping the best pose of every face up to date as readings come in.

A face's fit is (x, y, yaw, misfit, lowest misfit). The last is the result of its latest full search. Readings only add
errors, so no pose of the face can do better than that now. A face is searched again only when its current pose fits
clearly worse than that bound, and the bound is near the best misfit of all faces.
"""

import numpy as np

from tactile_explorer.models.fitting.kernels import Faces, kernel, readings_of, refine, search, select_readings

MISFIT, LOWEST_MISFIT, FIT_SIZE = 3, 4, 5
UNFITTED = 1e6
"""The misfit of a face that has no pose yet."""
HYPOTHESIS_MARGIN = 3.0
"""A face stays a hypothesis while its lowest misfit is within this of the best face's misfit."""
STALE_EXCESS = 0.7
"""A face needs a new search when its pose's misfit exceeds its lowest misfit by this much."""
_PERFECT = 0.1


def blank_fits(count: int, faces: int) -> np.ndarray:
    fits = np.zeros((count, faces, FIT_SIZE))
    fits[..., MISFIT] = UNFITTED
    return fits


def search_again(faces: Faces, grids: np.ndarray, fits: np.ndarray, wanted: np.ndarray, anchors: int) -> None:
    """Search the `wanted` [N, faces] from other anchors, in case a search missed the best pose."""
    for grid, own_fits, chosen in zip(grids, fits, wanted, strict=True):
        readings, contacts = readings_of(grid)
        if contacts:
            selections = [select_readings(grid, readings, contacts, variant + 1) for variant in range(anchors)]
            for face in np.flatnonzero(chosen).tolist():
                _follow(faces, face, readings, own_fits[face])
                for selected in selections:
                    if own_fits[face, MISFIT] > _PERFECT:
                        _search(faces, face, readings, selected, own_fits[face], _PERFECT)


@kernel
def track(faces: Faces, grids: np.ndarray, fits: np.ndarray, searches: np.ndarray, fewest_contacts: int) -> None:
    """Bring `fits` [N, faces, ·] up to date with `grids`, with at most `searches` [N] each."""
    for n in range(len(grids)):
        readings, contacts = readings_of(grids[n])
        if contacts >= fewest_contacts:
            _track_one(faces, grids[n], readings, contacts, fits[n], searches[n])


@kernel
def _track_one(
    faces: Faces, grid: np.ndarray, readings: np.ndarray, contacts: int, fits: np.ndarray, searches: int
) -> None:
    followed, selected = np.zeros(len(fits), np.bool_), readings[:0]
    while True:
        # The face with the lowest bound comes first, since it decides which others are still hypotheses.
        best, face = UNFITTED, len(fits)
        for other in range(len(fits)):
            best = min(best, fits[other, MISFIT]) if followed[other] else best
            due = not followed[other] or (
                searches > 0 and fits[other, MISFIT] > fits[other, LOWEST_MISFIT] + STALE_EXCESS
            )
            if due and (face == len(fits) or fits[other, LOWEST_MISFIT] < fits[face, LOWEST_MISFIT]):
                face = other
        if face == len(fits) or fits[face, LOWEST_MISFIT] > best + HYPOTHESIS_MARGIN:
            return
        if not followed[face]:
            _follow(faces, face, readings, fits[face])
            followed[face] = True
        else:
            selected = selected if len(selected) else select_readings(grid, readings, contacts, len(readings) % 3)
            _search(faces, face, readings, selected, fits[face], fits[face, LOWEST_MISFIT] + _PERFECT)
            searches -= 1


@kernel
def _follow(faces: Faces, face: int, readings: np.ndarray, fit: np.ndarray) -> None:
    if fit[MISFIT] < UNFITTED:
        enough = min(fit[MISFIT], fit[LOWEST_MISFIT] + STALE_EXCESS / 2) + 0.05
        (fit[0], fit[1], fit[2]), fit[MISFIT] = refine(faces, face, readings, (fit[0], fit[1], fit[2]), enough)
        fit[LOWEST_MISFIT] = min(fit[LOWEST_MISFIT], fit[MISFIT])


@kernel
def _search(
    faces: Faces, face: int, readings: np.ndarray, selected: np.ndarray, fit: np.ndarray, enough: float
) -> None:
    pose, misfit = search(faces, face, readings, selected, enough)
    if misfit < fit[MISFIT]:
        (fit[0], fit[1], fit[2]), fit[MISFIT] = pose, misfit
    fit[LOWEST_MISFIT] = min(fit[MISFIT], UNFITTED / 2)
    fit[MISFIT] = fit[LOWEST_MISFIT]
