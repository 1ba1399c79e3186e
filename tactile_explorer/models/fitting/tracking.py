"""Keeping the best pose of every face up to date as readings come in.

A face's fit is (x, y, yaw, misfit, floor). The floor is the misfit of its last full search. Readings only add errors,
so no pose of the face does better than that now. A face needs searching again only when its pose has fallen behind its
floor, and that floor is near the best misfit of all.
"""

import numpy as np

from tactile_explorer.models.fitting.kernels import Faces, choose_clues, kernel, readings_of, refine, search

MISFIT, FLOOR, FIT_SIZE = 3, 4, 5
UNFITTED = 1e6
"""The misfit of a face that has no pose yet."""
CONTENDING = 3.0
"""A face is followed while its floor is within this of the best misfit."""
BEHIND = 0.7
"""A pose has fallen behind when its misfit is this far above the floor."""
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
            all_clues = [choose_clues(grid, readings, contacts, variant + 1) for variant in range(anchors)]
            for face in np.flatnonzero(chosen).tolist():
                _follow(faces, face, readings, own_fits[face])
                for clues in all_clues:
                    if own_fits[face, MISFIT] > _PERFECT:
                        _search(faces, face, readings, clues, own_fits[face], _PERFECT)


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
    followed, clues = np.zeros(len(fits), np.bool_), readings[:0]
    while True:
        # The face with the lowest floor comes first, since it decides which others still contend.
        best, face = UNFITTED, len(fits)
        for other in range(len(fits)):
            best = min(best, fits[other, MISFIT]) if followed[other] else best
            due = not followed[other] or (searches > 0 and fits[other, MISFIT] > fits[other, FLOOR] + BEHIND)
            if due and (face == len(fits) or fits[other, FLOOR] < fits[face, FLOOR]):
                face = other
        if face == len(fits) or fits[face, FLOOR] > best + CONTENDING:
            return
        if not followed[face]:
            _follow(faces, face, readings, fits[face])
            followed[face] = True
        else:
            clues = clues if len(clues) else choose_clues(grid, readings, contacts, len(readings) % 3)
            _search(faces, face, readings, clues, fits[face], fits[face, FLOOR] + _PERFECT)
            searches -= 1


@kernel
def _follow(faces: Faces, face: int, readings: np.ndarray, fit: np.ndarray) -> None:
    if fit[MISFIT] < UNFITTED:
        enough = min(fit[MISFIT], fit[FLOOR] + BEHIND / 2) + 0.05
        (fit[0], fit[1], fit[2]), fit[MISFIT] = refine(faces, face, readings, (fit[0], fit[1], fit[2]), enough)
        fit[FLOOR] = min(fit[FLOOR], fit[MISFIT])


@kernel
def _search(faces: Faces, face: int, readings: np.ndarray, clues: np.ndarray, fit: np.ndarray, enough: float) -> None:
    pose, misfit = search(faces, face, readings, clues, enough)
    if misfit < fit[MISFIT]:
        (fit[0], fit[1], fit[2]), fit[MISFIT] = pose, misfit
    fit[FLOOR] = min(fit[MISFIT], UNFITTED / 2)
    fit[MISFIT] = fit[FLOOR]
