"""Data-parallel training under torchrun. In a run of one process, everything here passes its input through.

Every rank must make the same calls in the same order.
"""

import atexit
import datetime
import os
import pickle
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from torch import Tensor, distributed

from common.errors import NOTICES, UserError
from common.storage.pickling import dumps

T = TypeVar("T")

_TIMEOUT = datetime.timedelta(hours=2)
"""Long, since the other ranks wait while rank 0 validates."""


def join(use_gpu: bool) -> None:
    """Join torchrun's process group, if there is one. Tensors on a GPU go by NCCL, and all else by gloo."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or count() > 1:
        return
    if use_gpu:
        if on_this_machine() > torch.cuda.device_count():
            raise UserError("there are more ranks than GPUs here; lower --nproc-per-node, or add --no-cuda")
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
    distributed.init_process_group("cpu:gloo,cuda:nccl" if use_gpu else "gloo", timeout=_TIMEOUT)
    atexit.register(distributed.destroy_process_group)
    NOTICES.disabled = not is_main_process()


def count() -> int:
    return distributed.get_world_size() if distributed.is_available() and distributed.is_initialized() else 1


def on_this_machine() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def rank() -> int:
    return distributed.get_rank() if count() > 1 else 0


def is_main_process() -> bool:
    """Whether this is rank 0, which validates and writes every file."""
    return rank() == 0


def gather(value: T) -> list[T]:
    """Each rank's value, in rank order. Tensors that were sent arrive on the CPU."""
    if count() == 1:
        return [value]
    messages = [b""] * count()
    distributed.all_gather_object(messages, dumps(value))
    return list(map(pickle.loads, messages))


def from_main_process(work: Callable[[], T]) -> T:
    """Rank 0 does the work. All get its result, or its `UserError`."""
    result: T | UserError | None = None
    if is_main_process():
        try:
            result = work()
        except UserError as error:
            result = error
    result = gather(result)[0]
    if isinstance(result, UserError):
        raise result
    return result  # type: ignore[return-value]


def mean(value: float) -> float:
    return sum(gather(value)) / count()


@torch.no_grad()
def average(tensors: Sequence[Tensor]) -> None:
    """Replace each tensor by its mean over the ranks, in one message."""
    if count() > 1:
        flat = torch.cat([tensor.flatten() for tensor in tensors])
        distributed.all_reduce(flat)
        for tensor, total in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
            tensor.copy_(total.view(tensor.shape) / count())


@torch.no_grad()
def broadcast_from_main_process(tensors: Sequence[Tensor]) -> None:
    if count() > 1:
        for tensor, source in zip(tensors, from_main_process(lambda: list(map(Tensor.detach, tensors))), strict=True):
            tensor.copy_(source)
