"""Several vector envs joined into one, in this process or in workers."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from common.envs.base import Observation, Step, VecEnv, concatenate
from common.parallel.hardware import usable_cores
from common.parallel.workers import Worker, call_all


class JoinedEnv(VecEnv):
    """Vector envs stepped in turn, as one. Env i gets the seed `seed + i`, however the envs are grouped."""

    def __init__(self, parts: Sequence[VecEnv]) -> None:
        self.parts = list(parts)
        self._sizes = [part.num_envs for part in parts]
        self.num_envs = sum(self._sizes)

    def reset(self, seed: int) -> Observation:
        starts = itertools.accumulate(self._sizes[:-1], initial=seed)
        return concatenate(self._each("reset", [(start,) for start in starts]))

    def step(self, actions: Tensor) -> Step:
        steps: list[Step] = self._each("step", [(part,) for part in actions.split(self._sizes)])
        return Step(
            concatenate([step.obs for step in steps]),
            torch.cat([step.reward for step in steps]),
            torch.cat([step.terminated for step in steps]),
            torch.cat([step.truncated for step in steps]),
            concatenate([step.final_obs for step in steps if step.final_obs is not None]) or None,
            concatenate([step.info for step in steps]),
        )

    def call(self, method: str, *args: Any) -> list[Any]:
        return list(itertools.chain.from_iterable(self._each("call", [(method, *args)] * len(self._sizes))))

    def close(self) -> None:
        for part in self.parts:
            part.close()

    def _each(self, method: str, arguments: Sequence[Sequence[Any]]) -> list[Any]:
        return [getattr(part, method)(*args) for part, args in zip(self.parts, arguments, strict=True)]


class WorkerEnv(JoinedEnv):
    """`num_envs` envs shared among worker processes. `build(count)` makes one worker's.

    With `beside`, they live in that env's processes, and end with them.
    """

    has_workers = True

    def __init__(
        self,
        build: Callable[[int], VecEnv],
        num_envs: int,
        num_workers: int,
        timeout_s: float = 600.0,
        beside: "WorkerEnv | None" = None,
    ) -> None:
        self.num_envs, self._slot = num_envs, 0
        self._sizes = [len(part) for part in torch.arange(num_envs).tensor_split(min(num_workers, num_envs))]
        self._workers: list[Worker]
        if beside is None:
            self._workers = [
                Worker(f"env worker {index}", functools.partial(_Host, build, size), timeout_s)
                for index, size in enumerate(self._sizes)
            ]
        else:
            self._workers, self._slot = beside._workers[: len(self._sizes)], id(self)
            call_all(self._workers, "add", [(self._slot, build, size) for size in self._sizes])

    def close(self) -> None:
        for worker in [] if self._slot else self._workers:
            worker.close()

    def _each(self, method: str, arguments: Sequence[Sequence[Any]]) -> list[Any]:
        return call_all(self._workers, "call", [(self._slot, method, *args) for args in arguments])


class _Host:
    """The envs in one worker process."""

    def __init__(self, build: Callable[[int], VecEnv], count: int) -> None:
        self._envs = {0: build(count)}

    def add(self, slot: int, build: Callable[[int], VecEnv], count: int) -> None:
        self._envs[slot] = build(count)

    def call(self, slot: int, method: str, *args: Any) -> Any:
        return getattr(self._envs[slot], method)(*args)


def spread(build: Callable[[int], VecEnv], num_envs: int, num_workers: int | None = None) -> VecEnv:
    """`build(num_envs)` over `num_workers` processes: 0 for this one, None for one on each core."""
    if num_workers is None:
        num_workers = usable_cores() if min(usable_cores(), num_envs) > 1 else 0
    return WorkerEnv(build, num_envs, num_workers) if num_workers else build(num_envs)


def spread_beside(env: VecEnv, build: Callable[[int], VecEnv], num_envs: int) -> VecEnv:
    """Make more envs in the processes that hold `env`, which spares the time and memory of new ones."""
    return WorkerEnv(build, num_envs, len(env._workers), beside=env) if isinstance(env, WorkerEnv) else build(num_envs)
