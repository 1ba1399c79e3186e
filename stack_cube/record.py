"""Write a policy's successful attempts in the MuJoCo rehearsal as a LeRobot dataset."""

from collections.abc import Sequence

from common.cli import commands
from common.cli.flags import apply_flags
from common.errors import reporting_errors
from stack_cube.config import PROJECT
from stack_cube.config.deployment import RecordConfig


def main(argv: Sequence[str] | None = None) -> None:
    with reporting_errors():
        config = apply_flags(RecordConfig(), commands.arguments(argv), f"python -m {PROJECT}.record", __doc__)
        from stack_cube.deployment.recording import record

        print(record(config))


if __name__ == "__main__":
    main()
