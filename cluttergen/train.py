"""Train a policy to build stable, cluttered scenes."""

from collections.abc import Sequence

from cluttergen.config import PRESETS, PROJECT
from common import cli


def main(argv: Sequence[str] | None = None) -> None:
    with cli.reporting_errors():
        config, launch = cli.parse_train(PROJECT, PRESETS, cli.arguments(argv), __doc__)
        from cluttergen.training import train

        train(config, launch)


if __name__ == "__main__":
    main()
