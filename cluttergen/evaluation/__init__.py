"""The work of `evaluate`: whole episodes, and reports on them."""

from cluttergen.evaluation.evaluator import evaluate

__all__ = ["evaluate"]
