"""Release 1's import path."""

from tactile_explorer.deployment.recordings import classify, read_grid

__all__ = ["classify", "read_grid"]
