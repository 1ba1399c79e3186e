"""Which spaces an agent supports, their stored form, and observations as the groups that a model reads."""

import enum
import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from common.envs.base import DEFAULT_GROUP, Observation
from common.envs.spaces import Leaf, choices, leaves
from common.errors import UserError
from common.model import MEMORY, STARTS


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

    Groups are uint8 where the space is, int64 for `Discrete` and `MultiDiscrete`, and otherwise float32.
    """

    def __init__(self, space: spaces.Space) -> None:
        self.spaces: dict[str, Any] = {}
        self._sources: dict[str, tuple[tuple[Any, ...], type]] = {}
        for path, leaf in leaves(space).items():
            name = "/".join(map(str, path)) or DEFAULT_GROUP
            while name in (*self.spaces, MEMORY, STARTS):
                name += "_"
            dtype = np.int64 if hasattr(leaf, "start") else np.uint8 if leaf.dtype == np.uint8 else np.float32
            if math.prod(leaf.shape):
                self.spaces[name], self._sources[name] = leaf, (path, dtype)

    def stack(self, observations: Sequence[Any]) -> Observation:
        """Batch single envs' observations."""
        return {
            name: torch.from_numpy(np.array([_at(obs, path) for obs in observations] if path else observations, dtype))
            for name, (path, dtype) in self._sources.items()
        }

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
            if values.shape != leaf.shape and not values.size == math.prod(leaf.shape) == 1:
                raise UserError(f"{label} has shape {values.shape}; pass one observation, of shape {leaf.shape}")
            if not np.isfinite(values).all() or not _can_hold(leaf, values):
                raise UserError(f"{label} has values that do not fit {leaf}; pass it as the env gave it")
        return {name: group.view(1, *self.spaces[name].shape) for name, group in self.stack([obs]).items()}


def _can_hold(leaf: Leaf, values: np.ndarray) -> bool:
    """A Box's bounds are not checked, since many envs overstep their own."""
    if isinstance(leaf, spaces.Box):
        return leaf.dtype != np.uint8 or bool((values == values.astype(np.uint8)).all())
    start, count = choices(leaf)
    return bool((values.ravel() == np.clip(values.ravel().round(), start, start + count - 1)).all())


def _at(obs: Any, path: tuple[Any, ...]) -> Any:
    return functools.reduce(operator.getitem, path, obs)


def _label(role: str, path: tuple[Any, ...]) -> str:
    return role + "".join(f"[{key!r}]" for key in path) if path else f"the {role}"


def _compact(bounds: np.ndarray) -> Any:
    return bounds.flat[0].item() if len(np.unique(bounds)) == 1 else bounds.tolist()


def _plain_key(key: Any) -> Any:
    """NumPy's scalars, and enums that are strings or integers, equal their plain value as keys."""
    return key.item() if isinstance(key, np.generic) else key.value if isinstance(key, enum.Enum) else key
