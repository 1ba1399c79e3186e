"""Naming the part in recorded grids."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from common.errors import UserError
from common.storage.files import user_path
from tactile_explorer.config import ClassifyConfig
from tactile_explorer.models.agent import Agent, load_agent
from tactile_explorer.models.pose_verifier import Identification
from tactile_explorer.policy import Policy
from tactile_explorer.task.grid import CONTACT, FINGER, FINGER_ON_CONTACT, FREE, UNKNOWN, Probes

_SURE_ENOUGH = 0.9
"""Lower than for a live probe, which can always feel more."""
_MOST_CELLS = 1000
"""Well above any task's grid, whose own size the policy checks."""


def classify(
    files: Sequence[str | Path], checkpoint: str | Path | None = None, **settings: Any
) -> list[dict[str, Any]]:
    """Each recording's `file`, and the `prediction`, `name`, `confidence`, `status`, `pose`, `best_guess` and `reason`
    of an `Answer`. The discriminator is the checkpoint's, or else `bayes`.
    """
    if not files:
        raise UserError("there is no grid to classify; name one or more .npy files")
    grids = [read_grid(user_path(file)) for file in files]
    if checkpoint is None:
        real = ClassifyConfig()
        method = {
            "discriminator": "bayes",
            "bayes_error_rate": real.bayes_error_rate,
            "tolerance_cells": real.tolerance_cells,
        }
        settings = method | {"explorer": "edge"} | settings
    agent, results = load_agent(checkpoint, **settings), []
    for file, grid in zip(files, grids, strict=True):
        try:
            found = _conclude(agent, grid)
        except UserError as error:
            raise UserError(f"{file}: {error}") from error
        best_guess = None if found.best_guess is None else agent.parts.names[found.best_guess]
        results.append(
            {
                "file": str(file),
                "prediction": found.prediction,
                "name": best_guess if found.status == "known" else None,
                "confidence": found.confidence,
                "status": found.status,
                "pose": found.pose and dataclasses.asdict(found.pose),
                "best_guess": best_guess,
                "reason": found.reason,
            }
        )
    return results


def _conclude(agent: Agent, grid: np.ndarray) -> Identification:
    task = agent.config.task
    probes = Probes.from_image(grid, task.cells)
    if (probes.grids == CONTACT).any():
        matches, prior = agent.verifier.matcher.match(probes.grids[0]), Policy(agent).probabilities(grid)
        return agent.verifier.verify(probes.grids[0], matches, prior[: len(agent.parts)], sure=_SURE_ENOUGH)
    if not task.searches:
        raise UserError("it has no contact (255), so it shows no part; record until the finger has touched")
    return agent.verifier.verify(probes.grids[0], [])


def read_grid(path: Path) -> np.ndarray:
    """[cells, cells] uint8: the grid in a file, or the last of a sequence."""
    try:
        # Mapped, so that only the last grid is read, whatever size the header claims.
        content = np.lib.format.open_memmap(path, mode="r")
    except OSError as error:
        raise UserError(f"cannot read {path} ({error.strerror}); check the path") from error
    except Exception as error:  # A damaged header raises half a dozen kinds.
        raise UserError(
            f"{path} is cut off or is not a plain NumPy array; save the grid with numpy.save, and unpack an archive"
        ) from error
    if content.ndim < 2 or not content.size or content.dtype.kind not in "uif":
        raise UserError(f"{path} does not hold a grid of numbers; save one, or a sequence of them, with numpy.save")
    if max(content.shape[-2:]) > _MOST_CELLS:
        raise UserError(f"{path} has shape {content.shape}; give a grid of at most {_MOST_CELLS} cells a side")
    grid = np.array(content[(-1,) * (content.ndim - 2)])
    if not np.isin(grid, (FREE, FINGER, UNKNOWN, FINGER_ON_CONTACT, CONTACT)).all():
        raise UserError(
            f"{path} has other values than a grid's; use 0 free, 255 contact, 127 unknown, 63 or 191 finger"
        )
    return grid.astype(np.uint8)
