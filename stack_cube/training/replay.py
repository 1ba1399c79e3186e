"""Recent frames, for supervised learning."""

from collections.abc import Iterator

import torch

from common.envs.base import Observation, select
from common.model import to_device


class Replay:
    """A ring. It is too large to save, so a resumed run fills a new one."""

    def __init__(self, size: int) -> None:
        self._size, self._added = size, 0
        self._frames: Observation = {}

    def add(self, frames: Observation) -> None:
        count = len(next(iter(frames.values())))
        slots = (self._added + torch.arange(count)) % self._size
        for name, group in frames.items():
            if name not in self._frames:
                self._frames[name] = torch.empty(self._size, *group.shape[1:], dtype=group.dtype)
            self._frames[name][slots] = group.cpu()
        self._added += count

    def minibatches(self, count: int, size: int, device: torch.device) -> Iterator[Observation]:
        for rows in torch.randint(min(self._added, self._size), (count, size)):
            yield to_device(select(self._frames, rows), device)
