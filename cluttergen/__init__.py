"""A policy builds stable, cluttered scenes, after ClutterGen (Jia and Chen, 2024)."""

from pathlib import Path
from typing import TYPE_CHECKING

import gymnasium

if TYPE_CHECKING:
    from cluttergen.policy import Policy

__all__ = ["load_policy"]

gymnasium.register("ClutterGen-v0", entry_point="cluttergen.env:ClutterEnv")


def load_policy(checkpoint: str | Path | None = None) -> "Policy":
    """The policy in a checkpoint file or a run folder, or else the shipped one."""
    from cluttergen.config import PROJECT
    from cluttergen.policy import Policy
    from common.checkpoint import load_checkpoint

    return Policy(load_checkpoint(checkpoint, PROJECT))
