"""Seeds for training, validation and evaluation that can never coincide."""

import enum
import random
from typing import Any

import numpy as np
import torch


class Stream(enum.IntEnum):
    TRAINING = 0
    VALIDATION = 1
    EVALUATION = 2
    GENERATION = 3


def derive_seed(stream: Stream, *keys: int) -> int:
    """A 31-bit seed in the stream's own range, with room above it for a vector env to add its indices."""
    # SeedSequence ignores trailing zeros, so the length keeps (1,) and (1, 0) apart.
    mixed = int(np.random.SeedSequence([len(keys), *keys]).generate_state(1)[0])
    return stream * 2**29 + mixed % 2**28


def seed_everything(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)  # noqa: NPY002 - simulators draw from the global generator.
    torch.manual_seed(seed)


def torch_random_state() -> dict[str, Any]:
    return {"cpu": torch.get_rng_state(), "cuda": torch.cuda.get_rng_state_all() if torch.cuda.is_available() else []}


def restore_torch_random_state(state: dict[str, Any]) -> None:
    torch.set_rng_state(state["cpu"])
    for index, gpu_state in enumerate(state["cuda"][: torch.cuda.device_count()]):
        torch.cuda.set_rng_state(gpu_state, index)
