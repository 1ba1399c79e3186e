"""A training run: its trainer, budget, validation, folder, signals and seeds."""

from common.run.runner import Run

__all__ = ["Run"]
