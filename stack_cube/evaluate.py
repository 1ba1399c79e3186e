"""Measure a stacking policy in the ManiSkill env, from its cameras."""

from collections.abc import Sequence

from common import cli
from stack_cube.config import PROJECT, EvaluateConfig


def main(argv: Sequence[str] | None = None) -> None:
    with cli.reporting_errors():
        settings = cli.parse_overrides(f"{PROJECT}.evaluate", EvaluateConfig(), cli.arguments(argv), __doc__)
        with cli.quiet_stdout():
            from stack_cube.evaluation import evaluate

            report = evaluate(**settings)
        print(report.text(as_json=settings.get("json", False)))


if __name__ == "__main__":
    main()
