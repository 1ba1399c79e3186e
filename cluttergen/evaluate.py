"""Measure how often a policy or a baseline builds a sound scene."""

from collections.abc import Sequence

from cluttergen.config import PROJECT, EvaluateConfig
from common import cli


def main(argv: Sequence[str] | None = None) -> None:
    with cli.reporting_errors():
        settings = cli.parse_overrides(f"{PROJECT}.evaluate", EvaluateConfig(), cli.arguments(argv), __doc__)
        with cli.quiet_stdout():
            from cluttergen.evaluation import evaluate

            report = evaluate(**settings)
        print(report.text(as_json=settings.get("json", False)))


if __name__ == "__main__":
    main()
