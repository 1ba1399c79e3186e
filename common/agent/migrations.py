"""Bringing an agent's checkpoints up to the current format."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor

from common.agent.spaces import ObservationGroups, image_axes, rebuild
from common.envs.spaces import finite_bounds

_FORMAT_1_NO_BOUND = 1e9
_FORMAT_1_LEAST_VARIANCE = 1e-8


def checkpoint_to_format_2(checkpoint: dict[str, Any]) -> dict[str, Any]:
    policy, training = checkpoint["policy"], checkpoint.get("training")
    states = [own["learner"] for own in (training, *training.get("other_ranks", []))] if training else []
    for state in states:
        state.setdefault("window", {})
    _open_large_action_bounds(policy["action_space"])
    if policy["model_class"] is None:
        _split_mlps(
            policy["model"], checkpoint["config"]["agent"]["hidden_sizes"], [state["optimizer"] for state in states]
        )
        _add_channel_statistics(policy)
    return checkpoint


def _open_large_action_bounds(space: dict[str, Any]) -> None:
    """Format 1 took every large bound for none, and its actions were scaled accordingly."""
    for part in space.get("parts", ()):
        _open_large_action_bounds(part)
    if isinstance(box := rebuild(space), Box):
        largest = np.inf if box.dtype.kind in "fb" else np.iinfo(box.dtype.name).max
        for name, bound, sign in zip(("low", "high"), finite_bounds(box), (-1, 1), strict=True):
            if (was_open := np.isfinite(bound) & (sign * bound >= _FORMAT_1_NO_BOUND)).any():
                space[name] = np.where(was_open, sign * largest, getattr(box, name)).tolist()


def _split_mlps(weights: dict[str, Tensor], hidden: Sequence[int], optimizers: list[dict[str, Any]]) -> None:
    """Format 1 kept each MLP, and Adam's moments for it, in one flat tensor."""
    names = [name for name in weights if ".normalizer." not in name]
    critic_size, first_width = len(weights["critic.weights"]), (*hidden, 1)[0]
    inputs = (critic_size - _size([0, *hidden, 1])) // first_width
    outputs = 1 + (len(weights["actor.weights"]) - critic_size) // ((inputs, *hidden)[-1] + 1)
    sizes = {"actor.weights": [inputs, *hidden, outputs], "critic.weights": [inputs, *hidden, 1]}

    def split(name: str, values: Tensor) -> dict[str, Tensor]:
        if name not in sizes:
            return {name: values}
        layers: dict[str, Tensor] = {}
        for index, (rows, columns) in enumerate(itertools.pairwise(sizes[name])):
            matrix, bias, values = values.tensor_split([rows * columns, (rows + 1) * columns])
            prefix = name.replace("weights", str(2 * index))
            layers |= {f"{prefix}.weight": matrix.view(rows, columns).T.contiguous(), f"{prefix}.bias": bias.clone()}
        return layers

    new_names = [new for name in names for new in split(name, weights[name])]
    for optimizer in optimizers:
        moments: dict[int, dict[str, Tensor]] = {}
        for index, state in optimizer["state"].items():
            for key in ("exp_avg", "exp_avg_sq"):
                for new, values in split(names[index], state[key]).items():
                    moments.setdefault(new_names.index(new), {"step": state["step"].clone()})[key] = values
        optimizer["state"], optimizer["param_groups"][0]["params"] = moments, list(range(len(new_names)))
    for name in sizes:
        weights.update(split(name, weights.pop(name)))


def _size(widths: Sequence[int]) -> int:
    return sum((rows + 1) * columns for rows, columns in itertools.pairwise(widths))


def _add_channel_statistics(policy: dict[str, Any]) -> None:
    """Format 1 scaled an image by its widest bounds, or by one mean and variance, and had a least variance."""
    weights, groups = policy["model"], ObservationGroups(rebuild(policy["observation_space"]))
    for index, leaf in enumerate(groups.spaces.values()):
        prefix = f"encoders.{index}.normalizer."
        if prefix + "variance" in weights:
            weights[prefix + "variance"] = weights[prefix + "variance"].clamp(min=_FORMAT_1_LEAST_VARIANCE)
        if image_axes(leaf):
            low, high = float(leaf.low.min()), float(leaf.high.max())
            if not -_FORMAT_1_NO_BOUND < low < high < _FORMAT_1_NO_BOUND:
                low, high = 0.0, 1.0
            # With so large a count, further training leaves the scale as the network learned it.
            fixed = {"mean": [low], "variance": [(high - low) ** 2], "count": 2**50}
            channels = weights[f"encoders.{index}.layers.0.weight"].shape[1]
            for name, value in fixed.items():
                statistic = weights.get(prefix + name, torch.tensor(value))
                weights[prefix + name] = statistic.repeat(channels) if statistic.ndim else statistic
