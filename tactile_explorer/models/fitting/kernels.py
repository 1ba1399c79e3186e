"""Fitting one face of a part to one grid's readings. Lengths are in cells.

A pose is (x, y, yaw). A reading is (x, y, sign), with sign 1 for a contact and -1 for a free cell. A face's clearance
is the distance by which the finger misses it, so a reading lies on the wrong side of the border by sign · clearance.
"""

import math
from typing import NamedTuple

import numba
import numpy as np

from tactile_explorer.task.grid import CONTACT, FREE, STEPS, UNKNOWN

SAMPLES_PER_CELL = 3
FAR = 4.0
"""The clearance beyond a field's edge."""

_YAWS, _YAWS_PER_SECTOR = 72, 3
_CANDIDATES = 6
_MOST_SELECTED = 16
_INSIDE = 1000.0
_LEVER = 10.0
"""A turn counts as the motion of a point this far from the origin."""
_REFINING_SCALES = (4.0, 4.0, 2.5, 2.5, 1.5, 1.5, 1.0, 1.0, 1.0, 1.0)

Pose = tuple[float, float, float]
kernel = numba.njit(cache=True, fastmath=True, error_model="numpy")
"""Kernels use plain loops, since each NumPy expression in one adds a second to the first run's compiling."""


class Faces(NamedTuple):
    """The outlines to fit, and the rules of a fit."""

    clearances: np.ndarray
    """[faces, side, side] float32, with the origin in the middle."""
    borders: np.ndarray
    """[faces, ·, 4]: points one cell apart where the finger just touches, and the outward normals there."""
    lengths: np.ndarray
    """[faces]: how many of those there are."""
    nearest: np.ndarray
    """[faces, side, side] int16: the nearest of them."""
    softness: float
    """A reading that is this far on the wrong side counts as one whole error."""
    middle: float
    largest_shift: float
    """How far the origin may be from `middle`, on each axis."""
    margin: float = 0.0
    """A reading must be this far on the right side to count as no error."""


@kernel
def readings_of(grid: np.ndarray) -> tuple[np.ndarray, int]:
    """[·, 3] with the contacts first, and how many those are."""
    flat, side = grid.ravel(), len(grid)
    known, contacts = 0, 0
    for cell in range(len(flat)):
        known, contacts = known + (flat[cell] != UNKNOWN), contacts + (flat[cell] == CONTACT)
    readings, next_contact, next_free = np.empty((known, 3)), 0, contacts
    for cell in range(len(flat)):
        if flat[cell] != UNKNOWN:
            touched = flat[cell] == CONTACT
            row = next_contact if touched else next_free
            readings[row, 0], readings[row, 1], readings[row, 2] = cell // side, cell % side, 2 * touched - 1
            next_contact, next_free = next_contact + touched, next_free + (not touched)
    return readings, contacts


@kernel
def to_face(pose: Pose, cos: float, sin: float, x: float, y: float) -> tuple[float, float]:
    return cos * (x - pose[0]) + sin * (y - pose[1]), cos * (y - pose[1]) - sin * (x - pose[0])


@kernel
def clearance_at(field: np.ndarray, u: float, v: float) -> tuple[float, float, float]:
    """The clearance at a point of the face's frame, and its gradient."""
    last = len(field) - 1
    u, v = SAMPLES_PER_CELL * u + last / 2, SAMPLES_PER_CELL * v + last / 2
    if not (0 <= u < last and 0 <= v < last):
        return FAR, 0.0, 0.0
    i, j = int(u), int(v)
    near_slope, far_slope = field[i, j + 1] - field[i, j], field[i + 1, j + 1] - field[i + 1, j]
    near, far = field[i, j] + (v - j) * near_slope, field[i + 1, j] + (v - j) * far_slope
    slope = near_slope + (u - i) * (far_slope - near_slope)
    return near + (u - i) * (far - near), SAMPLES_PER_CELL * (far - near), SAMPLES_PER_CELL * slope


@kernel
def refine(faces: Faces, face: int, readings: np.ndarray, pose: Pose, enough: float) -> tuple[Pose, float]:
    """The best pose near `pose`, and its misfit: the readings that it gets wrong, near ones counting in part.

    Gauss-Newton steps with a robust loss that narrows. It stops at a misfit of `enough`.
    """
    field, best, least = faces.clearances[face], pose, 1e9
    for scale in _REFINING_SCALES:
        cos, sin, misfit = math.cos(pose[2]), math.sin(pose[2]), 0.0
        xx, xy, xt, yy, yt, tt, gx, gy, gt = 0.05, 0.0, 0.0, 0.05, 0.0, 0.05, 0.0, 0.0, 0.0
        for row in range(len(readings)):
            u, v = to_face(pose, cos, sin, readings[row, 0], readings[row, 1])
            clearance, du, dv = clearance_at(field, u, v)
            sign = readings[row, 2]
            error = (sign * clearance + faces.margin) / faces.softness
            misfit += min(max(error, 0.0), 1.0) ** 2
            # It aims a little past the border, or it would only ever approach it.
            if error > -0.2:
                weight = 1 / (1 + (error / scale) ** 2) ** 2
                x, y, t = sign * (sin * dv - cos * du), -sign * (sin * du + cos * dv), sign * (du * v - dv * u) / _LEVER
                pull = weight * (error + 0.2) * faces.softness
                xx, xy, xt = xx + weight * x * x, xy + weight * x * y, xt + weight * x * t
                yy, yt, tt = yy + weight * y * y, yt + weight * y * t, tt + weight * t * t
                gx, gy, gt = gx + pull * x, gy + pull * y, gt + pull * t
        if misfit < least:
            best, least = pose, misfit
        if least <= enough:
            break
        a, b, c = yy * tt - yt * yt, xt * yt - xy * tt, xy * yt - xt * yy
        d, e, f = xx * tt - xt * xt, xy * xt - xx * yt, xx * yy - xy * xy
        determinant = xx * a + xy * b + xt * c
        pose = (
            _within_range(faces, pose[0] - (a * gx + b * gy + c * gt) / determinant),
            _within_range(faces, pose[1] - (b * gx + d * gy + e * gt) / determinant),
            pose[2] - (c * gx + e * gy + f * gt) / determinant / _LEVER,
        )
    return best, least


def middle_pose(faces: Faces, face: int, readings: np.ndarray, pose: Pose) -> Pose:
    """A fit stops at the edge of the poses that explain a grid. With a margin it goes on to their middle."""
    return refine(faces._replace(margin=0.5, softness=faces.softness + 0.5), face, readings, pose, 0.0)[0]


@kernel
def predicted_contacts(faces: Faces, face: int, pose: Pose, side: int) -> np.ndarray:
    """[side, side] bool: the cells in which the finger would touch the face."""
    cos, sin, touches = math.cos(pose[2]), math.sin(pose[2]), np.empty((side, side), np.bool_)
    for i in range(side):
        for j in range(side):
            u, v = to_face(pose, cos, sin, float(i), float(j))
            touches[i, j] = clearance_at(faces.clearances[face], u, v)[0] <= 0
    return touches


@kernel
def select_readings(grid: np.ndarray, readings: np.ndarray, contacts: int, variant: int) -> np.ndarray:
    """[·, 3]: the readings that constrain a pose most, for `search`. There must be a contact.

    The first row is the anchor: a point where the border passes, and the direction from there to a free cell. In the
    others, sign 0 marks a contact beside a free cell, which cannot lie deep inside. Each `variant` has another anchor.
    """
    anchors = np.empty((contacts, 4))
    for row in range(contacts):
        i, j, out_i, out_j, spread, near = int(readings[row, 0]), int(readings[row, 1]), 0, 0, 0.0, 0
        for move in range(4):
            k, m = i + STEPS[move, 0], j + STEPS[move, 1]
            if 0 <= k < len(grid) and 0 <= m < len(grid) and grid[k, m] == FREE:
                out_i, out_j = out_i + STEPS[move, 0], out_j + STEPS[move, 1]
        for other in range(contacts):
            distance = abs(readings[other, 0] - i) + abs(readings[other, 1] - j)
            spread, near = spread + distance / contacts, near + (distance <= 4)
        anchors[row, 0], anchors[row, 1], anchors[row, 2] = i + 0.4 * out_i, j + 0.4 * out_j, math.atan2(out_j, out_i)
        # A false contact has no others near it. In their midst, a wrong yaw moves the others least.
        anchors[row, 3] = spread + 100 * (near < 2) + _INSIDE * (out_i == out_j == 0)
    frees = len(readings) - contacts
    taken_contacts, taken_frees = min(contacts, _MOST_SELECTED), min(frees, _MOST_SELECTED)
    selected = np.empty((1 + taken_contacts + taken_frees, 3))
    for k in range(taken_contacts + taken_frees):
        if k < taken_contacts:
            # From both ends inwards, since the far ones refute a wrong pose soonest.
            row = (k // 2 if k % 2 else taken_contacts - 1 - k // 2) * contacts // taken_contacts
            sign = 1 if anchors[row, 3] >= _INSIDE else 0
        else:
            row, sign = contacts + (k - taken_contacts) * frees // taken_frees, -1
        selected[1 + k, 0], selected[1 + k, 1], selected[1 + k, 2] = readings[row, 0], readings[row, 1], sign
    for _ in range(3 * variant):
        anchors[_lowest(anchors), 3] += 20
    anchor = anchors[_lowest(anchors)]
    selected[0, 0], selected[0, 1], selected[0, 2] = anchor[0], anchor[1], anchor[2]
    return selected


@kernel
def search(faces: Faces, face: int, readings: np.ndarray, selected: np.ndarray, enough: float) -> tuple[Pose, float]:
    """Put each point of the border on the anchor, at every yaw, and refine the poses that best suit `selected`."""
    field, border, half = faces.clearances[face], faces.borders[face], (faces.clearances.shape[1] - 1) / 2
    sectors = _YAWS // _YAWS_PER_SECTOR
    found, ceiling = np.empty((sectors, 4)), 1e9
    for sector in range(sectors):
        found[sector, 3] = 1e9
    turned = np.empty((len(selected) - 1, 3))
    for k in range(len(turned)):
        # The steps in yaw displace a reading in proportion to its distance from the anchor.
        distance = math.hypot(selected[k + 1, 0] - selected[0, 0], selected[k + 1, 1] - selected[0, 1])
        turned[k, 2] = 1 / (3 * faces.softness + 0.07 * distance)
    for turn in range(_YAWS):
        yaw, sector = 2 * math.pi * turn / _YAWS, turn // _YAWS_PER_SECTOR
        cos, sin = math.cos(yaw), math.sin(yaw)
        for k in range(len(turned)):
            turned[k, 0], turned[k, 1] = to_face(
                (selected[0, 0], selected[0, 1], yaw), cos, sin, selected[k + 1, 0], selected[k + 1, 1]
            )
        out_u, out_v = math.cos(selected[0, 2] - yaw), math.sin(selected[0, 2] - yaw)
        for point in range(faces.lengths[face]):
            u, v = border[point, 0], border[point, 1]
            x, y = selected[0, 0] - cos * u + sin * v, selected[0, 1] - sin * u - cos * v
            shift = max(abs(x - faces.middle), abs(y - faces.middle))
            if border[point, 2] * out_u + border[point, 3] * out_v < -0.2 or shift > faces.largest_shift + 1.5:
                continue
            cost, limit = 0.0, min(found[sector, 3], ceiling)
            for k in range(len(turned)):
                i = int(SAMPLES_PER_CELL * (u + turned[k, 0]) + half + 0.5)
                j = int(SAMPLES_PER_CELL * (v + turned[k, 1]) + half + 0.5)
                clearance = field[i, j] if 0 <= i < len(field) and 0 <= j < len(field) else FAR
                sign = selected[k + 1, 2]
                error = sign * clearance if sign else abs(clearance + 0.5) - 0.5
                cost += min(max(error, 0.0) * turned[k, 2], 1.0) ** 2
                if cost >= limit:
                    break
            if cost < limit:
                found[sector, 0], found[sector, 1] = _within_range(faces, x), _within_range(faces, y)
                found[sector, 2], found[sector, 3], ceiling = yaw, cost, min(ceiling, cost + 1.2)
    best, least = (faces.middle, faces.middle, 0.0), 1e9
    for _ in range(_CANDIDATES):
        row = found[_lowest(found)]
        if least <= enough or row[3] >= ceiling:
            break
        pose, misfit = refine(faces, face, readings, (row[0], row[1], row[2]), enough)
        row[3] = 1e9
        if misfit < least:
            best, least = pose, misfit
    return best, least


@kernel
def _lowest(table: np.ndarray) -> int:
    """The row whose last entry is least."""
    best = 0
    for row in range(len(table)):
        best = row if table[row, -1] < table[best, -1] else best
    return best


@kernel
def _within_range(faces: Faces, position: float) -> float:
    return min(max(position, faces.middle - faces.largest_shift), faces.middle + faces.largest_shift)
