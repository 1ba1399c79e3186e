"""Train an explorer and a discriminator together."""

from collections.abc import Sequence

from common import cli
from common.config import Launch
from tactile_explorer.config import PRESETS, PROJECT, Config, adapt_defaults
from tactile_explorer.old_flags import OLD_FLAGS


def parse(argv: Sequence[str] | None) -> tuple[Config, Launch]:
    return cli.parse_train(PROJECT, PRESETS, cli.arguments(argv, OLD_FLAGS), __doc__, adapt_defaults)


def main(argv: Sequence[str] | None = None) -> None:
    with cli.reporting_errors():
        config, launch = parse(argv)
        from tactile_explorer.cotraining import train

        train(config, launch)


if __name__ == "__main__":
    main()
