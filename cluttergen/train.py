"""Train a policy to build stable, cluttered scenes."""

from collections.abc import Sequence
from typing import Any

from cluttergen.config import PRESETS, PROJECT, Config
from cluttergen.old_flags import OLD_FLAGS, join_old_flags
from common.cli import commands
from common.config import Launch
from common.errors import reporting_errors


def parse(argv: Sequence[str] | None) -> tuple[Config, Launch]:
    flags = join_old_flags(commands.arguments(argv, OLD_FLAGS))
    return commands.parse_train(PROJECT, PRESETS, flags, __doc__, _arrangement_defaults)


def _arrangement_defaults(config: Config) -> dict[str, Any]:
    """Finding the arrangement imports torch, which takes seconds, so a bad pool is refused first."""
    from cluttergen.assets.preflight import refuse_early

    refuse_early(config.task.flat())
    from cluttergen.arrangements import ARRANGEMENTS

    return ARRANGEMENTS[config.task.arrangement].training_defaults(config)


def main(argv: Sequence[str] | None = None) -> None:
    with reporting_errors():
        config, launch = parse(argv)
        from cluttergen.training import train

        train(config, launch)


if __name__ == "__main__":
    main()
