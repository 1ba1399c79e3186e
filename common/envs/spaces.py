"""Gymnasium's spaces: their leaves, and turning a tensor of actions into members of one."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from common.errors import UserError

Leaf = spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary


def leaves(space: spaces.Space, path: tuple[Any, ...] = ()) -> dict[tuple[Any, ...], Any]:
    """The spaces inside any nesting of `Dict` and `Tuple`, each under the keys that lead to it."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return {path: space}
    parts = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
    return {at: leaf for key, part in parts for at, leaf in leaves(part, (*path, key)).items()}


def choices(leaf: Leaf) -> tuple[np.ndarray, np.ndarray]:
    """For each entry of a discrete space, flattened: its lowest value, and how many values it has."""
    if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
        counts = leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec
        return np.ravel(leaf.start).astype(np.int64), np.ravel(counts).astype(np.int64)
    return np.zeros(math.prod(leaf.shape), np.int64), np.full(math.prod(leaf.shape), 2)


def finite_bounds(box: spaces.Box) -> tuple[np.ndarray, np.ndarray]:
    """A box's bounds in float64, with infinities where its author meant no bound.

    Authors write that as the largest number of a wide dtype, or as a huge power of ten on both sides, such as ±1e10.
    """
    low, high = box.low.astype(np.float64), box.high.astype(np.float64)
    largest = 0.99 * np.iinfo(box.dtype.name).max if box.dtype.kind in "iu" and box.dtype.itemsize >= 4 else 1e30
    digits = np.log10(high.clip(1, 1e30))
    is_nominal = (low == -high) & (high >= 1e9) & np.isclose(digits, digits.round(), rtol=0, atol=1e-6)
    return np.where(is_nominal | (low <= -largest), -np.inf, low), np.where(
        is_nominal | (high >= largest), np.inf, high
    )


class ActionDecoder:
    """Turns a policy's actions [N, ...] into a batch of members of `space`.

    A discrete entry counts from 0, whatever the space's `start`. For a `Dict` or `Tuple`, a row holds the flattened
    leaves side by side. With `rescale`, -1 and 1 stand for a `Box`'s bounds, and what lies beyond them is clipped.
    """

    def __init__(self, space: spaces.Space, rescale: bool = False) -> None:
        self._space, self._leaves = space, list(leaves(space).values())
        self._is_known = all(isinstance(leaf, Leaf) for leaf in self._leaves)
        self._is_plain_choice = isinstance(space, spaces.Discrete) and space.start == 0 and space.dtype == np.int64
        self._scales = [_scale(leaf) if rescale and isinstance(leaf, spaces.Box) else None for leaf in self._leaves]
        self.bounds: tuple[Any, Any] | None = None
        """The lowest and highest action that it expects, if the space is a bounded `Box`."""
        if isinstance(space, spaces.Box) and np.isfinite(finite_bounds(space)).all():
            self.bounds = (-1, 1) if rescale else (space.low, space.high)

    def batch(self, actions: Tensor) -> Any:
        """The actions as a vector env takes them."""
        return _nest(self._space, iter(self._columns(actions))) if self._is_known else actions.numpy(force=True)

    def each(self, actions: Tensor) -> list[Any]:
        """One action for each env."""
        if self._is_plain_choice and actions.ndim == 1 and actions.dtype == torch.int64:
            return list(actions.numpy(force=True))
        if not self._is_known or self._space.shape or isinstance(self._space, spaces.Discrete):
            return list(self.batch(actions))
        columns = self._columns(actions)
        # Indexing with `...` keeps a scalar Box's member an array.
        tails = [(...,) if isinstance(leaf, spaces.Box) else () for leaf in self._leaves]
        return [
            _nest(self._space, (column[row, *tail] for column, tail in zip(columns, tails, strict=True)))
            for row in range(len(actions))
        ]

    def _columns(self, actions: Tensor) -> list[np.ndarray]:
        rows = actions.numpy(force=True).reshape(len(actions), -1)
        ends = list(itertools.accumulate((math.prod(leaf.shape) for leaf in self._leaves), initial=0))
        if rows.shape[1] != ends[-1]:
            raise UserError(f"the model's action has {rows.shape[1]} numbers; {self._space} needs {ends[-1]}")
        return [
            _member(leaf, rows[:, start:end].reshape(len(rows), *leaf.shape), scale)
            for leaf, scale, (start, end) in zip(self._leaves, self._scales, itertools.pairwise(ends), strict=True)
        ]


def _scale(box: spaces.Box) -> tuple[np.ndarray, np.ndarray]:
    """The centre and half-width that map [-1, 1] onto a box. An open side counts as 2 from the other, or 1 from 0."""
    # Half a unit more on each side gives the outermost integers as wide a share as the others.
    margin = 0.0 if box.dtype.kind == "f" else 0.5
    low, high = finite_bounds(box)
    low, high, has_low, has_high = low - margin, high + margin, np.isfinite(low), np.isfinite(high)
    low = np.where(has_low, low, np.where(has_high, high - 2, -1))
    high = np.where(has_high, high, low + 2)
    return (low + high) / 2, (high - low) / 2


def _member(leaf: Any, values: np.ndarray, scale: tuple[np.ndarray, np.ndarray] | None) -> np.ndarray:
    if scale is not None:
        values = np.minimum(np.maximum(scale[0] + scale[1] * values, leaf.low), leaf.high)
    if values.dtype.kind == "f" and leaf.dtype.kind != "f":
        values = values.round()
    return (values + leaf.start if hasattr(leaf, "start") else values).astype(leaf.dtype)


def _nest(space: spaces.Space, values: Iterator[Any]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _nest(part, values) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_nest(part, values) for part in space)
    return next(values)
