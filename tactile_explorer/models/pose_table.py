"""Comparing a grid with the contact maps of many poses of every part."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, Self

import numba
import numpy as np
from scipy.special import ndtri
from scipy.stats import qmc

from common.parallel.hardware import require_memory, usable_cores
from tactile_explorer.assets.parts import Parts, radius_m
from tactile_explorer.config import Config, TaskConfig
from tactile_explorer.models import pose_counts
from tactile_explorer.models.encoders import list_readings
from tactile_explorer.sim.contact import GeometricContacts, Scenes

_LARGEST_ERROR = 2.5
"""In standard deviations."""
_SOMETIMES = 2
_POSES, _POSES_IN_ALL, _FEWEST_POSES = 20_000, 400_000, 6000


class Matches(NamedTuple):
    """How well each part can explain each of N grids."""

    fewest: np.ndarray
    """[N, parts]: the cells that disagree with the part's best pose."""
    poses: np.ndarray
    """[N, parts, levels]: the poses at which that many cells disagree, one more, two more and so on."""
    touching: np.ndarray
    """[N, parts, K, levels]: how many of those touch each queried cell."""

    def touching_shares(self, odds: float) -> np.ndarray:
        """[N, parts, K]: the chance of contact, if each disagreement multiplies a pose's likelihood by `odds`."""
        weights = (odds ** np.arange(self.poses.shape[2])).astype(np.float32)
        weighted = (self.touching.reshape(-1, len(weights)) @ weights).reshape(self.touching.shape[:3])
        return weighted / (self.poses @ weights)[..., None]


class PoseTable:
    """With `tolerance_m`, each pose has errors of that standard deviation, in its place and in the finger's reach."""

    def __init__(self, parts: Parts, task: TaskConfig, poses: int, tolerance_m: float = 0.0) -> None:
        self._side, words = task.cells, -(-poses // 64)
        # The size with a row for every cell, which leaves room to build it.
        require_memory(8 * len(parts) * words * task.cells**2, "the table of poses", "lower --poses")
        contacts = GeometricContacts(parts, task, _LARGEST_ERROR * tolerance_m)
        # A low-discrepancy sequence leaves no gaps, as random draws would. In order of yaw, the poses that fit a grid
        # share a few words.
        spread = qmc.Halton(6, scramble=False).random(64 * words)
        spread = spread[spread[:, 0].argsort()]
        turns = spread[:, 0].copy()
        if task.num_orientations > 0:
            turns = np.floor(turns * task.num_orientations) / task.num_orientations
        errors_m = tolerance_m * ndtri(spread[:, 3:]).clip(-_LARGEST_ERROR, _LARGEST_ERROR)
        shifts_m, extra_reach_m = (2 * spread[:, 1:3] - 1) * task.shift_m + errors_m[:, 1:], errors_m[:, 0].copy()
        margin_m = task.reach_m + extra_reach_m.max() + np.linalg.norm(shifts_m, axis=1).max() + task.cell_m
        cells = np.indices((task.cells, task.cells)).reshape(2, -1).T
        distances_m = np.linalg.norm(cells * task.cell_m - task.workspace_m / 2, axis=1)

        def map_part(part: int) -> tuple[np.ndarray, np.ndarray]:
            """Each cell's kind (never, always or sometimes touched), and the rows of the last kind."""
            near = np.flatnonzero(distances_m <= radius_m(parts.outlines[part]) + margin_m)
            scenes = Scenes(np.full(len(turns), part), 2 * np.pi * turns, task.workspace_m / 2 + shifts_m)
            bits = np.zeros((len(cells), words), np.uint64)
            for start in range(0, words, 32):
                rows = slice(64 * start, 64 * (start + 32))
                touches = contacts.touches(scenes[rows], cells[None, near], extra_reach_m[rows])
                bits[near, start : start + 32] = _pack(touches)
            kinds = np.where(bits.any(1), np.where((~bits).any(1), _SOMETIMES, pose_counts.ALWAYS), pose_counts.NEVER)
            return kinds, bits[kinds == _SOMETIMES]

        with ThreadPoolExecutor(usable_cores()) as threads:
            kinds, rows = zip(*threads.map(map_part, range(len(parts))), strict=True)
        never = np.zeros((1, words), np.uint64)
        self._rows, self._row_of = np.concatenate([never, ~never, *rows]), np.array(kinds, np.int32)
        self._row_of[self._row_of == _SOMETIMES] = np.arange(_SOMETIMES, len(self._rows))

    @classmethod
    def for_config(cls, config: Config, parts: Parts) -> Self:
        tolerance_m = config.method.tolerance_cells * config.task.cell_m
        # A tolerance adds a dimension to the poses, and widens two.
        poses = min(_POSES, max(_POSES_IN_ALL // len(parts), _FEWEST_POSES)) * (4 if tolerance_m else 1)
        return cls(parts, config.task, config.method.poses or poses, tolerance_m)

    def match(self, grids: np.ndarray, levels: int, cells: np.ndarray | None = None) -> Matches:
        """`cells` [N, K, 2] are the queries."""
        cells = np.zeros((len(grids), 0, 2), np.int64) if cells is None else cells.clip(0, self._side - 1)
        tokens, starts = list_readings(np.ascontiguousarray(grids).reshape(len(grids), -1))
        queries = cells[..., 0] * self._side + cells[..., 1]
        return Matches(*pose_counts.match(self._rows, self._row_of, tokens, starts, queries, levels))

    def predict_after_move(self, grids: np.ndarray, levels: int, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The `fewest` and `poses` that `match` would give after reading each unknown cell of `cells` [N, K, 2].

        Both begin with the axes [free or contact, N, K]. It costs one match and not 2K.
        """
        fewest, poses, touching = self.match(grids, levels + 1, cells)
        touching = touching.swapaxes(1, 2)
        # The poses that agree with the reading keep their level, and the others go one up.
        agreeing = np.stack([poses[:, None] - touching, touching])
        counts = agreeing.copy()
        counts[..., 1:] += agreeing[::-1, ..., :-1]
        none_left = counts[..., :1] == 0
        return fewest[:, None] + none_left[..., 0], np.where(none_left, counts[..., 1:], counts[..., :-1])


@numba.njit(cache=True, nogil=True)
def _pack(touches: np.ndarray) -> np.ndarray:
    """[poses, cells] bool as [cells, poses / 64] words."""
    words = np.zeros((len(touches) // 64, touches.shape[1]), np.uint64)
    for pose in range(len(touches)):
        row, bit = words[pose // 64], np.uint64(pose % 64)
        for cell in range(touches.shape[1]):
            row[cell] |= np.uint64(touches[pose, cell]) << bit
    return words.T
