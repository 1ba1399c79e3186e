"""The work of `train`."""

from tactile_explorer.training.trainer import train

__all__ = ["train"]
