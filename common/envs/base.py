"""The one contract between envs and the core."""

import abc
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

Observation = dict[str, Tensor]
"""Named groups, each with the batch as its first axis. Images stay uint8."""

DEFAULT_GROUP = "state"
"""The group of an env whose observation is one array."""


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


def select(groups: Mapping[str, Tensor], rows: Tensor) -> dict[str, Tensor]:
    """The rows of every group, given as indices or as a mask."""
    rows = rows.nonzero().squeeze(1) if rows.dtype == torch.bool else rows
    return {name: group.index_select(0, rows.to(group.device)) for name, group in groups.items()}


def concatenate(parts: Sequence[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]} if parts else {}


def from_arrays(obs: Any) -> Observation:
    """Copy an array, or a dict of arrays, into groups. Doubles become floats."""
    arrays = obs if isinstance(obs, Mapping) else {DEFAULT_GROUP: obs}
    return {name: _tensor(np.asarray(array)) for name, array in arrays.items()}


def stack_arrays(observations: Sequence[Any]) -> Observation:
    """Batch single envs' observations, which are arrays or dicts of arrays."""
    if isinstance(observations[0], Mapping):
        return from_arrays({name: np.array([obs[name] for obs in observations]) for name in observations[0]})
    return from_arrays(np.array(observations))


def _tensor(array: np.ndarray) -> Tensor:
    return torch.from_numpy(array.astype(np.float32) if array.dtype == np.float64 else array.copy())
