"""Measure how often, and in how many moves, an explorer and a discriminator name the part."""

from collections.abc import Sequence

from common import cli
from tactile_explorer.config import PROJECT, EvaluateConfig


def main(argv: Sequence[str] | None = None) -> None:
    with cli.reporting_errors():
        settings = cli.parse_overrides(f"{PROJECT}.evaluate", EvaluateConfig(), cli.arguments(argv), __doc__)
        with cli.quiet_stdout():
            from tactile_explorer.evaluation import evaluate

            report = evaluate(**settings)
        print(report.text(as_json=settings.get("json", False)))


if __name__ == "__main__":
    main()
