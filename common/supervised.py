"""Supervised training, for imitation and for discriminators."""

from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from torch import Tensor

from common.logs.metrics import Means
from common.optimizer import Optimizer

Batch = TypeVar("Batch")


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
