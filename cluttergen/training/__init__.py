"""The work of `train`."""

from cluttergen.training.trainer import train

__all__ = ["train"]
