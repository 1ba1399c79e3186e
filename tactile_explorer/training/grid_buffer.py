"""The labelled grids that the discriminator learns from."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor
from torch.nn import functional

from common.parallel.hardware import require_memory
from tactile_explorer.config import CoTrainingConfig
from tactile_explorer.models.encoders import list_readings
from tactile_explorer.task.grid import CONTACT, FREE, UNKNOWN


class GridBuffer:
    """A ring of grids, each with its part, its yaw and its episode's key, a random number from 0 to 1."""

    dtype: np.dtype = np.dtype(np.uint8)

    def __init__(self, config: CoTrainingConfig, shape: tuple[int, int]) -> None:
        self._config, size = config, config.buffer_size
        require_memory(
            size * math.prod(shape) * self.dtype.itemsize, "the discriminator's buffer", "lower --buffer-size"
        )
        self.grids = np.zeros((size, *shape), self.dtype)
        self.objects, self.episode_keys = np.zeros(size, np.int64), np.zeros(size, np.float32)
        self.yaws, self.added = np.zeros(size, np.float32), 0

    @property
    def full(self) -> bool:
        return self.added >= len(self.grids)

    def add(
        self, rows: np.ndarray, grids: np.ndarray, objects: np.ndarray, yaws: np.ndarray, episode_keys: np.ndarray
    ) -> None:
        """Store the given rows, in place of the oldest."""
        for turn in range(self._config.num_rotations if len(rows) else 0):
            angle = 2 * math.pi * turn / self._config.num_rotations
            slots = (self.added + np.arange(len(rows))) % len(self.grids)
            chosen = grids[rows]
            self.grids[slots] = turned(torch.from_numpy(chosen), torch.full((len(rows),), angle)) if turn else chosen
            self.objects[slots], self.episode_keys[slots] = objects[rows], episode_keys[rows]
            self.yaws[slots] = yaws[rows] + angle
            self.added += len(rows)

    def split(self) -> tuple[Tensor, Tensor]:
        """Training rows and held-out rows. An episode stays on one side, in this round and in later ones."""
        held_out = self.episode_keys < self._config.validation_share
        return torch.from_numpy(np.flatnonzero(~held_out)), torch.from_numpy(np.flatnonzero(held_out))

    def read(self, rows: Tensor, device: torch.device, augment: bool) -> tuple[Tensor, Tensor, Tensor]:
        """Grids, parts and yaws. The grids stay on the CPU: each network moves what it needs of them."""
        columns = self.grids, self.objects, self.yaws
        grids, objects, yaws = (torch.from_numpy(column[rows.numpy()]) for column in columns)
        if augment and self._config.rotate:
            angles = 2 * math.pi * torch.rand(len(rows))
            grids, yaws = turned(grids, angles), yaws + angles
        return grids, objects.to(device), yaws.to(device)

    def export(self, folder: Path) -> None:
        """Save the data, and a histogram of how many cells its grids know."""
        np.savez_compressed(folder / "data.npz", grids=self.grids, objects=self.objects)
        figure = Figure(layout="constrained")
        axes = figure.add_subplot(xlabel="known cells", ylabel="grids")
        axes.hist(np.diff(list_readings(self.grids.reshape(len(self.grids), -1))[1]), bins=50)
        figure.savefig(folder / "known_cells.png")

    def state_dict(self) -> dict[str, Any]:
        """Grids are saved as lists of their known cells, which is many times smaller."""
        tokens, starts = list_readings(self.grids.reshape(len(self.grids), -1)[: self.added])
        labels = {"objects": self.objects, "yaws": self.yaws, "episode_keys": self.episode_keys}
        return {"tokens": tokens.astype(np.uint16), "starts": starts, "added": self.added, **labels}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.added, tokens, starts = state["added"], state["tokens"].numpy(), state["starts"].numpy()
        self.objects, self.episode_keys = state["objects"].numpy(), state["episode_keys"].numpy()
        self.yaws = state["yaws"].numpy()
        self.grids[: self.added] = UNKNOWN
        rows = np.repeat(np.arange(len(starts) - 1, dtype=np.int32), np.diff(starts))
        self.grids.reshape(len(self.grids), -1)[rows, tokens // 2] = np.array([FREE, CONTACT], np.uint8)[tokens % 2]


class EvidenceBuffer(GridBuffer):
    """Holds each grid's evidence in its place, since fitting the outlines afresh would cost a hundred times as much."""

    dtype = np.dtype(np.float32)

    def export(self, folder: Path) -> None:
        np.savez_compressed(folder / "data.npz", evidence=self.grids, objects=self.objects)

    def state_dict(self) -> dict[str, Any]:
        return {"evidence": self.grids, "objects": self.objects, "episode_keys": self.episode_keys, "added": self.added}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.grids, self.objects = state["evidence"].numpy(), state["objects"].numpy()
        self.episode_keys, self.added = state["episode_keys"].numpy(), state["added"]


def turned(grids: Tensor, angles: Tensor) -> Tensor:
    """Grids [B, cells, cells] turned about the middle of the workspace, as a part turns when its yaw rises."""
    cells = grids.shape[1]
    offsets = torch.arange(cells) - cells / 2
    x, y = offsets[:, None], offsets[None, :]
    cos, sin = angles.cos()[:, None, None], angles.sin()[:, None, None]
    # Cells that come from beyond the grid land on a border of unknown ones.
    i, j = ((axis + cells / 2).round().long().clamp(-1, cells) + 1 for axis in (cos * x + sin * y, cos * y - sin * x))
    return functional.pad(grids, (1, 1, 1, 1), value=UNKNOWN)[torch.arange(len(grids))[:, None, None], i, j]
