"""Bringing this package's checkpoints up to the current format."""

import re
from typing import Any

from common.checkpoint import load_checkpoint
from stack_cube.config import PROJECT
from stack_cube.policy import SHIPPED_FOR_RIG


def checkpoint_to_format_2(checkpoint: dict[str, Any]) -> dict[str, Any]:
    policy = checkpoint["policy"]
    if "model" in policy:
        weights = {re.sub(r"^towers\.", "encoders.", name): weight for name, weight in policy["model"].items()}
        policy = policy | {"model": weights}
    if "rig" in policy:
        policy = policy | {"rig_policy": _with_a_verifier(policy["rig_policy"], checkpoint.get("training") or {})}
    return checkpoint | {"policy": policy}


def _with_a_verifier(weights: dict[str, Any], training: dict[str, Any]) -> dict[str, Any]:
    """A rig's run trained only perception, for a red and a green cube, so the shipped verifier suits it."""
    shipped = load_checkpoint(SHIPPED_FOR_RIG, PROJECT).policy["rig_policy"]
    added = {name: weight for name, weight in shipped.items() if name.startswith("verifier.")}
    for rank in (training, *training.get("other_ranks", ())):
        if learner := rank.get("learner"):
            learner |= {"estimation": learner.pop("optimizer"), "stage": "imitation", "began": 0.0, "iterations": 0}
            (group,) = learner["estimation"]["param_groups"]
            count = sum(not re.search("running_|num_batches", name) for name in added)
            group["params"] = list(range(len(group["params"]) + count))
    return weights | added
