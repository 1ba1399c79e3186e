"""Naming the part in recorded grids."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from common.errors import UserError
from tactile_explorer.config import ClassifyConfig
from tactile_explorer.models.agent import load_agent
from tactile_explorer.policy import Policy
from tactile_explorer.task.grid import CONTACT, FINGER, FINGER_ON_CONTACT, FREE, UNKNOWN

_MOST_CELLS = 1000
"""Well above any task's grid, whose own size the policy checks."""


def classify(
    files: Sequence[str | Path], checkpoint: str | Path | None = None, **settings: Any
) -> list[dict[str, Any]]:
    """The `file`, `prediction`, `name` and `confidence` of each recording, by `bayes` or the checkpoint's method."""
    if not files:
        raise UserError("there is no grid to classify; name one or more .npy files")
    grids = [read_grid(Path(file)) for file in files]
    if checkpoint is None:
        real = ClassifyConfig()
        method = {
            "discriminator": "bayes",
            "bayes_error_rate": real.bayes_error_rate,
            "tolerance_cells": real.tolerance_cells,
        }
        settings = method | {"explorer": "edge"} | settings
    policy, results = Policy(load_agent(checkpoint, **settings)), []
    for file, grid in zip(files, grids, strict=True):
        try:
            probabilities = policy.probabilities(grid)
        except UserError as error:
            raise UserError(f"{file}: {error}") from error
        best = int(probabilities.argmax())
        results.append(
            {
                "file": str(file),
                "prediction": best,
                "name": policy.names[best],
                "confidence": float(probabilities[best]),
            }
        )
    return results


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
    if not np.isin(grid, (CONTACT, FINGER_ON_CONTACT)).any():
        raise UserError(f"{path} has no contact (255), so it shows no part; record until the finger has touched")
    return grid.astype(np.uint8)
