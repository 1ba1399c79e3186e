"""Bringing this package's checkpoints up to the current format."""

import re
from typing import Any


def checkpoint_to_format_2(checkpoint: dict[str, Any]) -> dict[str, Any]:
    policy = checkpoint["policy"]
    if "model" in policy:
        weights = {re.sub(r"^towers\.", "encoders.", name): weight for name, weight in policy["model"].items()}
        policy = policy | {"model": weights}
    if "rig" in policy and (learner := (checkpoint.get("training") or {}).get("learner")):
        # Such a run trained only perception.
        learner |= {"estimation": learner.pop("optimizer"), "stage": "imitation", "began": 0.0, "iterations": 0}
    return checkpoint | {"policy": policy}
