"""Write sound scenes of a pool of objects. Run it again to carry on after a stop, or to add scenes."""

from collections.abc import Sequence

from cluttergen.config import PROJECT, GenerateConfig
from common import cli


def main(argv: Sequence[str] | None = None) -> None:
    with cli.reporting_errors():
        settings = cli.parse_overrides(f"{PROJECT}.generate", GenerateConfig(), cli.arguments(argv), __doc__)
        from cluttergen.generation import generate

        print(f"The scenes are in {generate(**settings)}; previews.png shows the first few.")


if __name__ == "__main__":
    main()
