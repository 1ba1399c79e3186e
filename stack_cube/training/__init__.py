"""The work of `train`."""

from stack_cube.training.trainer import train

__all__ = ["train"]
