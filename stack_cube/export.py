"""Write a policy as ONNX, with its normaliser inside and with what a real arm needs to know as metadata."""

from collections.abc import Sequence

from common import cli
from common.flags import apply_flags
from stack_cube.config import PROJECT, ExportConfig


def main(argv: Sequence[str] | None = None) -> None:
    with cli.reporting_errors():
        config = apply_flags(ExportConfig(), cli.arguments(argv), f"python -m {PROJECT}.export", __doc__)
        from stack_cube.onnx_file import export_onnx

        print(f"The policy is in {export_onnx(config)}.")


if __name__ == "__main__":
    main()
