"""The one contract between envs and the core."""

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

Observation = dict[str, Tensor]
"""Named groups, each with the batch as its first axis. Images stay uint8."""

DEFAULT_GROUP = "state"
"""The group of an env whose observation is one array."""

RESETTING = "_resetting"
"""A key of `Step.info`, for an env that cannot reset on the step that ends an episode. It returns the final observation
as `obs` too, and marks its next step with this key: that step only resets it, and nothing is learned from it."""


class Step(NamedTuple):
    """What N envs did. An env whose episode ends has already been reset."""

    obs: Observation
    """Where an episode ended, the first observation of the next one."""
    reward: Tensor
    terminated: Tensor
    truncated: Tensor
    final_obs: Observation | None
    """The last observation of each episode that ended, in env order; None if none did."""
    info: dict[str, Tensor]
    """Values [N, ...] about the step, from before any reset. `success` is logged as the success rate."""

    @property
    def done(self) -> Tensor:
        return self.terminated | self.truncated


class VecEnv(abc.ABC):
    """`num_envs` envs that step together. A natively batched env subclasses this; adapters wrap the others.

    An env never writes to a tensor that it has returned.
    """

    num_envs: int
    has_workers: bool = False
    action_bounds: tuple[Any, Any] | None = None
    """The lowest and highest continuous action, if known. A rollout warns of a policy that has another range."""

    @abc.abstractmethod
    def reset(self, seed: int) -> Observation: ...

    @abc.abstractmethod
    def step(self, actions: Tensor) -> Step: ...

    def call(self, method: str, *args: Any) -> list[Any]:
        """Call one of the env's own methods, in each process that holds a part of it."""
        return [getattr(self, method)(*args)]

    def close(self) -> None:  # noqa: B027 - most envs hold nothing.
        pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Wrapper(VecEnv):
    """Passes every call on to `env`. It does not close `env`."""

    def __init__(self, env: VecEnv) -> None:
        self.env, self.num_envs, self.has_workers = env, env.num_envs, env.has_workers

    def reset(self, seed: int) -> Observation:
        return self.env.reset(seed)

    def step(self, actions: Tensor) -> Step:
        return self.env.step(actions)

    def call(self, method: str, *args: Any) -> list[Any]:
        return self.env.call(method, *args)


class MappedObservations(Wrapper):
    """Passes every observation, final ones too, through `function`."""

    def __init__(self, env: VecEnv, function: Callable[[Observation], Observation]) -> None:
        super().__init__(env)
        self._function = function

    def reset(self, seed: int) -> Observation:
        return self._function(self.env.reset(seed))

    def step(self, actions: Tensor) -> Step:
        step, function = self.env.step(actions), self._function
        return step._replace(obs=function(step.obs), final_obs=step.final_obs and function(step.final_obs))


def select(groups: Mapping[str, Tensor], rows: Tensor) -> dict[str, Tensor]:
    """The rows of every group, given as indices or as a mask."""
    rows = rows.nonzero().squeeze(1) if rows.dtype == torch.bool else rows
    return {name: group.index_select(0, rows.to(group.device)) for name, group in groups.items()}


def concatenate(parts: Sequence[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]} if parts else {}


def from_arrays(obs: Any) -> Observation:
    """Copy a vector env's observation into groups, which are named as by `stack_arrays`."""
    return _groups([obs], lambda arrays: np.array(arrays[0]))


def stack_arrays(observations: Sequence[Any]) -> Observation:
    """Batch single envs' observations. Doubles become floats.

    Nested parts are named like `arm/joints` or `cameras/0`. A tuple of arrays of one shape is one group, [N, K, ...].
    """
    if isinstance(observations[0], np.ndarray):
        return {DEFAULT_GROUP: _tensor(np.array(observations))}
    return _groups(observations, np.array)


def _tensor(array: np.ndarray) -> Tensor:
    return torch.from_numpy(array.astype(np.float32) if array.dtype == np.float64 else array)


def _groups(parts: Sequence[Any], join: Callable[[Any], np.ndarray], prefix: str = "") -> Observation:
    first, name = parts[0], prefix[:-1] or DEFAULT_GROUP
    if not isinstance(first, Mapping | tuple):
        return {name: _tensor(join(parts))}
    groups: Observation = {}
    for key in first if isinstance(first, Mapping) else range(len(first)):
        groups |= _groups([part[key] for part in parts], join, f"{prefix}{key}/")
    is_flat_tuple = isinstance(first, tuple) and list(groups) == [f"{prefix}{key}" for key in range(len(first))]
    if is_flat_tuple and len({group.shape for group in groups.values()}) == 1:
        return {name: torch.stack(list(groups.values()), 1)}
    return groups
