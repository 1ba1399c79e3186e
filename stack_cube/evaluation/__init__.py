"""The work of `evaluate`: whole episodes, and reports on them."""

from stack_cube.evaluation.evaluator import evaluate

__all__ = ["evaluate"]
