"""A rollout's steps as rows, and their division into minibatches."""

from typing import NamedTuple

import torch
from torch import Tensor

from common.envs.base import RESETTING, Observation, select
from common.model import STARTS, ActorCritic, RecurrentActorCritic, to_device
from common.optimizer import split_evenly
from common.rollout.collector import Rollout


class Batch(NamedTuple):
    """B steps to learn from."""

    obs: Observation
    samples: Tensor
    log_probs: Tensor
    values: Tensor
    advantages: Tensor

    def select(self, rows: Tensor, device: torch.device) -> "Batch":
        columns = (column.index_select(0, rows.to(column.device)).to(device) for column in self[1:])
        return Batch(to_device(select(self.obs, rows), device), *columns)

    def shuffled_rows(self, count: int, largest: int | None = None) -> tuple[Tensor, ...]:
        """The rows of `count` minibatches, or of minibatches of at most `largest`. Sequences are shuffled whole."""
        order = torch.randperm(len(self.samples))
        if STARTS in self.obs:
            sequence_of_row = self.obs[STARTS].cpu().cumsum(0) - 1
            order = order[sequence_of_row].argsort(stable=True)
        if largest:
            return split_evenly(order, largest)
        return order.tensor_split(max(1, min(count, len(order) // 2)))


def flatten_rollout(rollout: Rollout, advantages: Tensor, model: ActorCritic) -> Batch:
    """One row for each step of each env, but for the steps that only reset an env."""
    columns = (rollout.samples, rollout.log_probs, rollout.values, advantages)
    obs = {name: group.flatten(0, 1) for name, group in rollout.obs.items()}
    batch = Batch(obs, *(column.flatten(0, 1) for column in columns))
    rows = torch.arange(rollout.size).view(rollout.rewards.shape)
    if isinstance(model, RecurrentActorCritic):
        obs[STARTS] = _sequence_starts(rollout, model.sequence_length).flatten()
        # Order the rows by env, so that each sequence's steps follow one another.
        rows = rows.T
    elif RESETTING not in rollout.info:
        return batch
    rows = rows.flatten()
    if RESETTING in rollout.info:
        rows = rows[~rollout.info[RESETTING].flatten()[rows]]
    return batch.select(rows, advantages.device)


def _sequence_starts(rollout: Rollout, sequence_length: int) -> Tensor:
    """[T, N], true where an episode begins, and every `sequence_length` steps."""
    starts = (rollout.terminated | rollout.truncated).roll(1, 0)
    if RESETTING in rollout.info:
        starts |= rollout.info[RESETTING].roll(1, 0).to(starts.device)
    starts[::sequence_length] = True
    return starts
