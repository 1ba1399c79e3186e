"""Write stable scenes of a pool of objects. Run it again to carry on after a stop, or to add scenes."""

import os
from collections.abc import Sequence

from cluttergen.config import PROJECT, GenerateConfig, split_object_range
from common.cli import commands
from common.errors import reporting_errors


def main(argv: Sequence[str] | None = None) -> None:
    with reporting_errors():
        flags = commands.arguments(argv)
        flags |= {name: [word] for name, word in split_object_range(flags.get("num_objects")).items()}
        settings = commands.parse_overrides(f"{PROJECT}.generate", GenerateConfig(), flags, __doc__)
        from cluttergen.assets.preflight import refuse_early

        refuse_early(settings)
        from cluttergen.generation import generate

        out = os.fsencode(generate(**settings)).decode(errors="replace")
        print(f"The scenes are in {out}; previews.png shows the first few.")


if __name__ == "__main__":
    main()
