"""The work of `evaluate`: whole episodes, and reports on them."""

from tactile_explorer.evaluation.evaluator import evaluate

__all__ = ["evaluate"]
