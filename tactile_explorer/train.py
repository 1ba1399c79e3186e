"""Train an explorer and a discriminator together."""

from collections.abc import Sequence

from common.cli import commands
from common.config import Launch
from common.errors import reporting_errors
from tactile_explorer.config import PRESETS, PROJECT, Config, adapt_defaults
from tactile_explorer.old_flags import OLD_FLAGS


def parse(argv: Sequence[str] | None) -> tuple[Config, Launch]:
    return commands.parse_train(PROJECT, PRESETS, commands.arguments(argv, OLD_FLAGS), __doc__, adapt_defaults)


def main(argv: Sequence[str] | None = None) -> None:
    with reporting_errors():
        config, launch = parse(argv)
        from tactile_explorer.training.trainer import train

        train(config, launch)


if __name__ == "__main__":
    main()
