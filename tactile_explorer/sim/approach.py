"""The finger's way from its corner to the first contact: the paper's diagonal, or a search."""

import itertools
import math
from typing import NamedTuple

import numpy as np
import shapely

from tactile_explorer.assets.parts import Parts
from tactile_explorer.config import TaskConfig
from tactile_explorer.sim.contact import GeometricContacts, Scenes
from tactile_explorer.task.grid import DOWN, LEFT, RIGHT, STEPS, UP

_POSES = 4096
_FALSE_STOPS_PER_CELL = 5e-6
"""A search tries a contact again until a false one is as rare as this."""


class Approach(NamedTuple):
    moves: np.ndarray
    retries: int = 0
    """A contact ends the approach only if the same move touches so many more times."""

    @property
    def cells(self) -> np.ndarray:
        """[moves, 2]: the cell that each move aims at."""
        return STEPS[self.moves].cumsum(0)


def plan_approach(parts: Parts, task: TaskConfig) -> Approach:
    """A search goes first where parts are likeliest, then sweeps the workspace in lanes that none fits between."""
    if not task.start_on_border:
        return Approach(np.zeros(0, int))
    if not task.searches:
        return Approach(np.tile([DOWN, RIGHT], task.cells - 1))
    waypoints = _likeliest_first(sampled_contact_maps(parts, task))
    waypoints += _lanes(parts, task, waypoints[-1])
    legs = [_line(start, end) for start, end in itertools.pairwise(waypoints)]
    return Approach(np.concatenate(legs), contact_retries(task))


def contact_retries(task: TaskConfig) -> int:
    """How often a contact must repeat before it cannot be put down to sensor noise."""
    return math.ceil(math.log(_FALSE_STOPS_PER_CELL) / math.log(max(task.sensor_noise, 0.001))) - 1


def sampled_contact_maps(parts: Parts, task: TaskConfig) -> np.ndarray:
    """[cells, cells, words] uint64: which of many poses of the parts touch each cell, one to a bit."""
    faces = parts.faces(task.flip)
    scenes = Scenes.sample(task, len(faces), _POSES, np.random.default_rng(0))
    maps = GeometricContacts(faces, task).maps(scenes)
    return np.ascontiguousarray(np.packbits(maps, axis=0).transpose(1, 2, 0)).view(np.uint64)


def count_bits(words: np.ndarray) -> np.ndarray:
    return np.unpackbits(np.ascontiguousarray(words).view(np.uint8), axis=-1).sum(-1)


def _likeliest_first(maps: np.ndarray) -> list[np.ndarray]:
    """Waypoints. Each leg is the straight one that meets the most poses for its length, of those not yet met."""
    side, left, waypoints = len(maps), np.bitwise_or.reduce(maps, (0, 1)), [np.zeros(2, int)]
    ends = np.indices((side, side))[:, :: -(-side // 15), :: -(-side // 15)].reshape(2, -1).T
    while count_bits(left) > _POSES / 1000:
        here = waypoints[-1]
        legs = [here + STEPS[_line(here, end)].cumsum(0) for end in ends]
        met = np.array([np.bitwise_or.reduce(maps[leg[:, 0], leg[:, 1]]) & left for leg in legs])
        # Without the constant, it would zigzag after single poses.
        best = np.argmax(count_bits(met) / (np.array([len(leg) for leg in legs]) + side / 10))
        if not met[best].any():
            break
        waypoints.append(ends[best])
        left = left & ~met[best]
    return waypoints


def _lanes(parts: Parts, task: TaskConfig, start: np.ndarray) -> list[np.ndarray]:
    """Waypoints from the corner that is nearest to `start`."""
    pieces = [max(shapely.get_parts(outline.buffer(task.reach_m)), key=shapely.area) for outline in parts.outlines]
    narrowest = min(map(_width_m, pieces)) / task.cell_m
    last = task.cells - 1
    rows = np.linspace(0, last, math.ceil(last / max(int(0.8 * narrowest), 1)) + 1).round().astype(int)
    corners = np.array([(row, last * ((lane + end) % 2)) for lane, row in enumerate(rows) for end in range(2)])
    return list(np.where(start > last / 2, last - corners, corners))


def _width_m(shape: shapely.Geometry) -> float:
    """The least distance between two parallel lines that hold the shape."""
    directions = np.exp(1j * np.linspace(0, np.pi, 180))
    return float(np.ptp(shapely.get_coordinates(shape) @ np.array([directions.real, directions.imag]), axis=0).min())


def _line(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """The moves of the staircase that keeps nearest to the straight line."""
    down, right = end - start
    moves = np.repeat([DOWN if down > 0 else UP, RIGHT if right > 0 else LEFT], [abs(down), abs(right)])
    due = np.concatenate([(np.arange(count) + 0.5) / max(count, 1) for count in (abs(down), abs(right))])
    return moves[due.argsort(kind="stable")]
