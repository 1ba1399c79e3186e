"""Measure a stacking policy in the ManiSkill env, from its cameras."""

from collections.abc import Sequence

from common.cli import commands
from stack_cube.config import PROJECT, EvaluateConfig


def main(argv: Sequence[str] | None = None) -> None:
    commands.evaluate_command(PROJECT, EvaluateConfig(), argv, __doc__)


if __name__ == "__main__":
    main()
