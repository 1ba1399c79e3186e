"""Train the SO-101 to stack a red cube on a green one, from its two cameras."""

from collections.abc import Sequence

from common import cli
from stack_cube.config import PRESETS, PROJECT, adapt_defaults


def main(argv: Sequence[str] | None = None) -> None:
    with cli.reporting_errors():
        config, launch = cli.parse_train(PROJECT, PRESETS, cli.arguments(argv), __doc__, adapt_defaults)
        from stack_cube.training import train

        train(config, launch)


if __name__ == "__main__":
    main()
