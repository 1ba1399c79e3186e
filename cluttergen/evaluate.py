"""Measure how often a policy or a baseline builds a stable scene."""

from collections.abc import Sequence

from cluttergen.config import PROJECT, EvaluateConfig
from common.cli import commands
from common.errors import reporting_errors


def main(argv: Sequence[str] | None = None) -> None:
    with reporting_errors():
        settings = commands.parse_overrides(f"{PROJECT}.evaluate", EvaluateConfig(), commands.arguments(argv), __doc__)
        from cluttergen.assets.preflight import refuse_early

        refuse_early(settings)
        commands.print_evaluation(PROJECT, settings)


if __name__ == "__main__":
    main()
