"""Recent frames, for supervised learning."""

from collections.abc import Iterator

import torch

from common.envs.base import Observation, select
from common.model import to_device


class Replay:
    """A ring. It is too large to save, so a resumed run fills a new one."""

    def __init__(self, size: int) -> None:
        self._size, self.added = size, 0
        self._frames: Observation = {}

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

    def minibatches(self, count: int, size: int, device: torch.device) -> Iterator[Observation]:
        return (to_device(self.sample(size), device) for _ in range(count))
