"""Render scenes as a BOP dataset with COCO annotations. Run it again to carry on after a stop, or with more scenes."""

import os
import sys
from collections.abc import Sequence

from cluttergen.config import PROJECT, RenderConfig
from common.cli import commands
from common.cli.flags import apply_flags
from common.errors import reporting_errors


def main(argv: Sequence[str] | None = None) -> None:
    with reporting_errors():
        words = list(sys.argv[1:] if argv is None else argv)
        flags = commands.arguments(["--scenes", *words] if words and not words[0].startswith("-") else words)
        config = apply_flags(RenderConfig(), flags, f"python -m {PROJECT}.render [SCENES]", __doc__)
        from cluttergen.generation import render

        out = os.fsencode(render(**config.flat())).decode(errors="replace")
        print(f"The dataset is in {out}; previews.png shows the first few images with their labels.")


if __name__ == "__main__":
    main()
