"""Bringing this package's checkpoints and run settings up to the current format."""

import re
from typing import Any


def settings_to_format_2(settings: dict[str, Any]) -> dict[str, Any]:
    """The flat settings of a config.json or a checkpoint."""
    return settings


def checkpoint_to_format_2(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """A checkpoint's content, whose `config` is already migrated and flat."""
    policy = checkpoint["policy"]
    if "model" in policy:
        weights = {re.sub(r"^towers\.", "encoders.", name): weight for name, weight in policy["model"].items()}
        policy = policy | {"model": weights}
    return checkpoint | {"policy": policy}
