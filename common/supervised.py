"""Supervised training: a gradient loop, and a stage that learns from a replay between rollouts."""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from common.envs.base import Observation, select
from common.logs.metrics import Means, Metrics, prefixed
from common.model import to_device
from common.optimizer import Optimizer, linear_schedule

Batch = TypeVar("Batch")
Losses = Callable[[Observation], Mapping[str, Tensor]]


def fit(
    optimizer: Optimizer, losses: Callable[[Batch], Mapping[str, Tensor]], batches: Iterable[Batch]
) -> dict[str, float]:
    """Take one step on each batch's `losses(batch)["loss"]`, and return the means of all that `losses` reports."""
    means = Means()
    for batch in batches:
        with optimizer.autocast():
            terms = losses(batch)
        optimizer.minimize(terms["loss"])
        means.add(terms)
    return means.result()


class Replay:
    """A ring buffer of recent frames. It is too large to save, so a resumed run fills a new one."""

    def __init__(self, size: int) -> None:
        self._size = size
        self.clear()

    def clear(self) -> None:
        self._frames: Observation = {}
        self.added = 0

    def add(self, frames: Observation) -> None:
        count = len(next(iter(frames.values())))
        slots = (self.added + torch.arange(count)) % self._size
        for name, group in frames.items():
            if name not in self._frames:
                self._frames[name] = torch.empty(self._size, *group.shape[1:], dtype=group.dtype)
            self._frames[name][slots] = group.cpu()
        self.added += count

    def sample(self, count: int) -> Observation:
        return select(self._frames, torch.randint(min(self.added, self._size), (count,)))


class Schedule(NamedTuple):
    """The rate rises from a tenth over the share `warm_up` of a stage, and falls linearly from `decay_from` on."""

    warm_up: float = 0.0
    decay_from: float = 0.0
    final_share: float = 0.01

    def __call__(self, progress: float) -> float:
        rise = min(0.1 + progress / self.warm_up, 1.0) if self.warm_up else 1.0
        return rise * linear_schedule((progress - self.decay_from) / (1 - self.decay_from), self.final_share)


@dataclass
class SupervisedStage:
    """Minimises `losses` on minibatches from its `replay`, and so learns from each frame `reuse` times on average."""

    optimizer: Optimizer
    losses: Losses
    schedule: Schedule
    replay: Replay
    batch_size: int
    reuse: float
    device: torch.device

    def learn(self, new_frames: int, progress: float) -> Metrics:
        """Take the steps that `new_frames` more frames call for. `progress` is through the stage, from 0 to 1."""
        started, count = time.perf_counter(), max(1, round(self.reuse * new_frames / self.batch_size))
        self.optimizer.scale_rate(self.schedule(progress))
        batches = (to_device(self.replay.sample(self.batch_size), self.device) for _ in range(count))
        losses = fit(self.optimizer, self.losses, batches)
        return prefixed("supervised", losses) | {"time/supervised_s": time.perf_counter() - started}
