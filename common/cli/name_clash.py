"""Notice a user's own `common`, which hides ours. A project cannot import this file, so runs it by path."""

import importlib.util
import sys
from pathlib import Path

_OURS = Path(__file__).parents[1] / "__init__.py"


def require_our_common() -> None:
    found = importlib.util.find_spec("common")
    if found is None or found.origin is None:
        # A data folder named `common` counts as a namespace package, which an editable install ranks above ours.
        spec = importlib.util.spec_from_file_location("common", _OURS)
        assert spec is not None
        sys.modules["common"] = importlib.util.module_from_spec(spec)
    elif Path(found.origin).resolve() != _OURS.resolve():
        theirs = Path(found.origin).parent if found.submodule_search_locations else found.origin
        message = f"{theirs} hides tabletop-rl's own package `common`; rename it, or work in another folder"
        if sys.argv[:1] != ["-m"]:  # That is its value while `python -m` imports the command's package.
            raise ImportError(message, name="common", path=found.origin)
        print(f"error: {message}", file=sys.stderr)
        raise SystemExit(2)
