"""Which spaces an agent supports, their stored form, and observations as the groups that a model reads."""

import enum
import functools
import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from common.envs.base import DEFAULT_GROUP, Observation
from common.envs.spaces import Leaf, choices, leaves
from common.errors import UserError
from common.model import MEMORY, STARTS

SMALLEST_IMAGE = 8
"""An array with a shorter side than this is treated as a vector."""


def has_images(groups: Mapping[str, Leaf]) -> bool:
    return any(map(image_axes, groups.values()))


def image_axes(leaf: Leaf) -> tuple[int, int] | None:
    """The axes of an image's height and width, or None for a vector. All other axes are channels or frames."""
    if not isinstance(leaf, spaces.Box) or len(shape := leaf.shape) < 2:
        return None
    # A table of floats, such as a stack of state vectors, is a grey image only if it has a pixel's range.
    if len(shape) == 2 and not ((leaf.low == 0).all() and np.isin(leaf.high, (1, 255)).all()):
        return None
    channels_last = len(shape) > 2 and shape[-1] != shape[-2] and (shape[-1] < shape[-3] or shape[-3] == shape[-2])
    axes = (-3, -2) if channels_last else (-2, -1)
    return axes if min(shape[axis] for axis in axes) >= SMALLEST_IMAGE else None


def require_supported(space: spaces.Space, role: str) -> None:
    for path, leaf in leaves(space).items():
        if not isinstance(leaf, Leaf):
            raise UserError(
                f"the space of {_label(role, path)} is a {type(leaf).__name__}, which is not supported; wrap the env "
                "so that it has only Box, Discrete, MultiDiscrete, MultiBinary, Dict and Tuple"
            )
    if not any(math.prod(leaf.shape) for leaf in leaves(space).values()):
        raise UserError(f"the {role} space {space} is empty; give it at least one number")


def describe(space: Any) -> dict[str, Any]:
    """A space in the plain types that a checkpoint can hold."""
    if isinstance(space, spaces.Dict):
        keys = [_plain_key(key) for key in space]
        return {"kind": "Dict", "keys": keys, "parts": [describe(part) for part in space.values()]}
    if isinstance(space, spaces.Tuple):
        return {"kind": "Tuple", "parts": [describe(part) for part in space]}
    common = {"shape": [int(size) for size in space.shape], "dtype": space.dtype.name}
    if isinstance(space, spaces.Box):
        return common | {"kind": "Box", "low": _compact(space.low), "high": _compact(space.high)}
    if isinstance(space, spaces.MultiBinary):
        return common | {"kind": "MultiBinary"}
    start, count = (values.reshape(space.shape).tolist() for values in choices(space))
    kind = "Discrete" if isinstance(space, spaces.Discrete) else "MultiDiscrete"
    return common | {"kind": kind, "start": start, "count": count}


def rebuild(data: dict[str, Any]) -> spaces.Space:
    """The space that `describe` gave `data` for."""
    kind, parts = data["kind"], [rebuild(part) for part in data.get("parts", ())]
    if kind in ("Dict", "Tuple"):
        return spaces.Dict(list(zip(data["keys"], parts, strict=True))) if kind == "Dict" else spaces.Tuple(parts)
    shape, dtype = tuple(data["shape"]), data["dtype"]
    if kind == "Box":
        return spaces.Box(np.full(shape, data["low"], dtype), np.full(shape, data["high"], dtype), shape, dtype)
    if kind == "MultiBinary":
        return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
    # Older Gymnasium has no dtype for Discrete.
    options = {} if dtype == "int64" else {"dtype": dtype}
    return (spaces.Discrete if kind == "Discrete" else spaces.MultiDiscrete)(
        data["count"], start=data["start"], **options
    )


class ObservationGroups:
    """Splits observations into one group for each leaf of `space`, named like `state`, `arm/joints` or `cameras/0`.

    Groups are uint8 where the space is, int64 for `Discrete` and `MultiDiscrete`, and otherwise float32. With
    `use_float64` they are float64 instead of float32, but for images whose own dtype float32 holds exactly.
    """

    def __init__(self, space: spaces.Space, use_float64: bool = False) -> None:
        self.spaces: dict[str, Any] = {}
        self._sources: dict[str, tuple[tuple[Any, ...], Any]] = {}
        for path, leaf in leaves(space).items():
            name = "/".join(map(str, path)) or DEFAULT_GROUP
            while name in (*self.spaces, MEMORY, STARTS):
                name += "_"
            if math.prod(leaf.shape):
                self.spaces[name], self._sources[name] = leaf, (path, _group_dtype(leaf, use_float64))

    def stack(self, observations: Sequence[Any]) -> Observation:
        """Batch single envs' observations. Values that a group's integers cannot hold are refused."""
        groups = {}
        for name, (path, dtype) in self._sources.items():
            values = np.array([_at(obs, path) for obs in observations] if path else observations)
            if dtype in (np.int64, np.uint8) and not _can_hold(self.spaces[name], values):
                raise UserError(
                    f"{_label('observation', path)} has {values.dtype} values that do not fit {self.spaces[name]}; "
                    "make the bounds and the dtype of the observation_space agree with what the env gives"
                )
            groups[name] = torch.from_numpy(values.astype(dtype, copy=False))
        return groups

    def split(self, batch: Any) -> Observation:
        """Copy a vector env's observation."""
        return {name: group[0] for name, group in self.stack([batch]).items()}

    def checked(self, obs: Any) -> Observation:
        """One observation as a batch of one, or a `UserError` that says how it does not fit the space."""
        for name, (path, _) in self._sources.items():
            label, leaf = _label("observation", path), self.spaces[name]
            try:
                values = np.asarray(_at(obs, path), np.float64)
            except (LookupError, TypeError, ValueError):
                raise UserError(
                    f"{label} is missing or is not numbers; pass one observation of the env, without its info"
                ) from None
            # ManiSkill gives even one observation as a batch.
            if values.shape not in (leaf.shape, (1, *leaf.shape)) and not values.size == math.prod(leaf.shape) == 1:
                raise UserError(f"{label} has shape {values.shape}; pass one observation, of shape {leaf.shape}")
            if not np.isfinite(values).all() or not _can_hold(leaf, values):
                raise UserError(f"{label} has values that do not fit {leaf}; pass it as the env gave it")
        return {name: group.view(1, *self.spaces[name].shape) for name, group in self.stack([obs]).items()}


def _group_dtype(leaf: Leaf, use_float64: bool) -> Any:
    if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
        return np.int64
    if leaf.dtype == np.uint8:
        return np.uint8
    if not use_float64:
        return np.float32
    return np.result_type(np.dtype(leaf.dtype), np.float32) if image_axes(leaf) else np.float64


def _can_hold(leaf: Leaf, values: np.ndarray) -> bool:
    """Whether a batch of values fits `leaf`. A Box's bounds are not checked, since many envs overstep their own."""
    if isinstance(leaf, spaces.Box):
        return leaf.dtype != np.uint8 or values.dtype == np.uint8 or bool((values == values.clip(0, 255).round()).all())
    start, count = choices(leaf)
    values = values.reshape(-1, len(start))
    return bool(((values % 1 == 0) & (values >= start) & (values < start + count)).all())


def _at(obs: Any, path: tuple[Any, ...]) -> Any:
    return functools.reduce(operator.getitem, path, obs)


def _label(role: str, path: tuple[Any, ...]) -> str:
    return role + "".join(f"[{key!r}]" for key in path) if path else f"the {role}"


def _compact(bounds: np.ndarray) -> Any:
    return bounds.flat[0].item() if len(np.unique(bounds)) == 1 else bounds.tolist()


def _plain_key(key: Any) -> Any:
    """NumPy's scalars, and enums that are strings or integers, equal their plain value as keys."""
    return key.item() if isinstance(key, np.generic) else key.value if isinstance(key, enum.Enum) else key
