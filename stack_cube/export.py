"""Write a policy as ONNX, with what a real arm needs to know as metadata. A rig's has the controller inside."""

from collections.abc import Sequence

from common.cli import commands
from common.cli.flags import apply_flags
from common.errors import reporting_errors
from stack_cube.config import PROJECT
from stack_cube.config.deployment import ExportConfig


def main(argv: Sequence[str] | None = None) -> None:
    with reporting_errors():
        config = apply_flags(ExportConfig(), commands.arguments(argv), f"python -m {PROJECT}.export", __doc__)
        from stack_cube.deployment.onnx_export import export_onnx

        print(f"The policy is in {export_onnx(config)}.")


if __name__ == "__main__":
    main()
