"""Train a policy to build stable, cluttered scenes."""

from collections.abc import Sequence

from cluttergen.config import PRESETS, PROJECT, Config, adapt_defaults
from cluttergen.old_flags import OLD_FLAGS, join_old_flags
from common.cli import commands
from common.config import Launch
from common.errors import reporting_errors


def parse(argv: Sequence[str] | None) -> tuple[Config, Launch]:
    return commands.parse_train(
        PROJECT, PRESETS, join_old_flags(commands.arguments(argv, OLD_FLAGS)), __doc__, adapt_defaults
    )


def main(argv: Sequence[str] | None = None) -> None:
    with reporting_errors():
        config, launch = parse(argv)
        from cluttergen.assets.preflight import refuse_early

        if not launch.resume:
            refuse_early(config.task.flat())
        from cluttergen.training import train

        train(config, launch)


if __name__ == "__main__":
    main()
