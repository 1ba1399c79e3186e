"""Release 1's import path."""

from tactile_explorer.training import train

__all__ = ["train"]
