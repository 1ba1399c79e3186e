"""Train a policy to build stable, cluttered scenes."""

from collections.abc import Sequence

from cluttergen.config import PRESETS, PROJECT, adapt_defaults
from cluttergen.old_flags import OLD_FLAGS, join_old_flags
from common import cli


def main(argv: Sequence[str] | None = None) -> None:
    with cli.reporting_errors():
        flags = join_old_flags(cli.arguments(argv, OLD_FLAGS))
        config, launch = cli.parse_train(PROJECT, PRESETS, flags, __doc__, adapt_defaults)
        from cluttergen.training import train

        train(config, launch)


if __name__ == "__main__":
    main()
