"""Measure how often a policy or a baseline builds a stable scene."""

from collections.abc import Sequence

from cluttergen.config import PROJECT, EvaluateConfig
from common.cli import commands


def main(argv: Sequence[str] | None = None) -> None:
    commands.evaluate_command(PROJECT, EvaluateConfig(), argv, __doc__)


if __name__ == "__main__":
    main()
