"""Cores, threads, memory and devices."""

import contextlib
import ctypes
import os
import sys
from collections.abc import Iterator

import psutil
import torch

from common import ranks
from common.config import RunConfig
from common.errors import UserError

_CACHED_KERNELS = 128
"""oneDNN and torch each cache a kernel for every layer and batch size. Their default, 1,024, fills for minutes."""


def usable_cores() -> int:
    """Count the cores that this process may use: its share, where several ranks run on one machine."""
    process = psutil.Process()
    cores = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count() or 1
    return max(cores // ranks.on_this_machine(), 1)


def configure_hardware(config: RunConfig) -> torch.device:
    """Apply the run's core and GPU settings, join any other ranks, and return the device for its networks."""
    if config.cpus:
        try:
            psutil.Process().cpu_affinity(list(config.cpus))
        except (ValueError, OSError, AttributeError) as error:
            raise UserError(f"cannot pin the run to cores {config.cpus} ({error}); change or drop --cpus") from error
    torch.set_num_threads(min(torch.get_num_threads(), usable_cores()))
    # Adam's moments of rarely used weights decay into denormals, on which a CPU is many times slower.
    torch.set_flush_denormal(True)
    for cache in "ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY":
        os.environ.setdefault(cache, str(_CACHED_KERNELS))
    torch.backends.cudnn.deterministic = config.torch_deterministic
    use_gpu = config.cuda and torch.cuda.is_available()
    ranks.join(use_gpu)
    return torch.device("cuda", torch.cuda.current_device()) if use_gpu else torch.device("cpu")


def has_fast_bf16(device: torch.device) -> bool:
    """Whether bfloat16 runs in hardware. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(getattr(torch.cpu, "_is_avx512_bf16_supported", bool)())


@contextlib.contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def require_memory(size_bytes: int, what: str, cure: str) -> None:
    free_bytes = psutil.virtual_memory().available
    if size_bytes > free_bytes:
        raise UserError(f"{what} would need {size_bytes / 1e9:.1f} GB and {free_bytes / 1e9:.1f} GB are free; {cure}")


def return_freed_memory() -> None:
    """Give freed heap pages back to the system. glibc keeps them while any later allocation lives."""
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)


def memory_in_use_mb(pid: int | None = None) -> float:
    """Resident memory of a process, by default this one, and its workers."""
    total, parent = 0, psutil.Process(pid)
    for process in (parent, *parent.children()):
        with contextlib.suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total / 1e6
