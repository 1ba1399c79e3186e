"""Averages over minibatches and over episodes."""

import collections
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from common import ranks

Metrics = dict[str, float]


class Means:
    """The mean of each named scalar over all that were added."""

    def __init__(self) -> None:
        self._values: dict[str, list[Tensor]] = collections.defaultdict(list)

    def add(self, values: Mapping[str, Tensor]) -> None:
        for name, value in values.items():
            self._values[name].append(value.detach())

    def result(self) -> Metrics:
        return {name: torch.stack(values).float().mean().item() for name, values in self._values.items()}


class EpisodeWindow:
    """The outcomes of the latest `size` episodes, of all ranks."""

    def __init__(self, size: int) -> None:
        self._size = size
        self.added = 0
        """How many episodes it has taken in."""
        self._outcomes: dict[str, Tensor] = {}

    def __len__(self) -> int:
        return len(next(iter(self._outcomes.values()), ()))

    def add(self, episodes: Mapping[str, Tensor]) -> None:
        """Take in one value for each episode, by name. Anything of another shape is not an outcome to average."""
        own = {name: values.float().cpu() for name, values in episodes.items() if values.ndim == 1}
        for outcomes in ranks.gather(own):
            self.added += len(next(iter(outcomes.values()), ()))
            for name, values in outcomes.items():
                earlier = self._outcomes.get(name, torch.empty(0))
                self._outcomes[name] = torch.cat([earlier, values])[-self._size :].clone()

    def clear(self) -> None:
        self._outcomes = {}

    def means(self) -> Metrics:
        return {
            "success_rate" if name == "success" else f"episode/{name}": values.mean().item()
            for name, values in self._outcomes.items()
            if len(values)
        }

    def state_dict(self) -> dict[str, Any]:
        return dict(self._outcomes)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._outcomes = dict(state)


def prefixed(prefix: str, metrics: Mapping[str, float]) -> Metrics:
    return {f"{prefix}/{name}": value for name, value in metrics.items()}
