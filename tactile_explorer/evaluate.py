"""Measure how often, and in how many moves, an explorer and a discriminator name the part."""

from collections.abc import Sequence

from common.cli import commands
from tactile_explorer.config import PROJECT, EvaluateConfig


def main(argv: Sequence[str] | None = None) -> None:
    commands.evaluate_command(PROJECT, EvaluateConfig(), argv, __doc__)


if __name__ == "__main__":
    main()
