"""Bringing this package's checkpoints up to the current format."""

import contextlib
from typing import Any

import torch

from common.errors import UserError
from tactile_explorer.assets.parts import Parts
from tactile_explorer.config import TaskConfig
from tactile_explorer.sim.part_checks import placed_parts


def checkpoint_to_format_2(checkpoint: dict[str, Any]) -> dict[str, Any]:
    parts, training = checkpoint["policy"]["parts"], checkpoint.get("training") or {}
    if "origins_m" not in parts:
        parts["origins_m"] = _origins_m(Parts.from_state(parts | {"origins_m": None}), checkpoint["config"]["task"])
    for rank in (training, *training.get("other_ranks", ())):
        learner = rank.get("learner", {})
        if "supervisor" in learner:
            learner["discriminator_trainer"] = learner.pop("supervisor")
        # The earliest buffers of grids have no yaws, and none of their networks reads them.
        if "tokens" in (buffer := learner.get("buffer") or {}):
            buffer.setdefault("yaws", torch.zeros(len(buffer["objects"])))
    return checkpoint


def _origins_m(stored: Parts, settings: dict[str, Any]) -> tuple[tuple[float, float], ...] | None:
    """The earliest checkpoints do not say how their parts were recentred, so read the parts' files again."""
    task = TaskConfig().updated(settings)
    with contextlib.suppress(UserError):
        if (again := placed_parts(task)).same_shapes(stored):
            return again.origins_m
    return None
