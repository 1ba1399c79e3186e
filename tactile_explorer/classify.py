"""Name the part in recorded touch grids: python -m tactile_explorer.classify GRID.npy... [flags]"""

import itertools
import json
import sys
from collections.abc import Sequence

from tabulate import tabulate

from common.cli import commands
from common.cli.flags import apply_flags
from common.cli.stdout import quiet_stdout
from common.errors import reporting_errors
from tactile_explorer.config import ClassifyConfig


def main(argv: Sequence[str] | None = None) -> None:
    words = list(sys.argv[1:] if argv is None else argv)
    leading = list(itertools.takewhile(lambda word: not word.startswith("-"), words))
    files = leading + [word for word in words[len(leading) :] if word.lower().endswith((".npy", ".npz"))]
    with reporting_errors():
        flags = commands.arguments([word for word in words if word not in files])
        values = apply_flags(ClassifyConfig(), flags, "python -m tactile_explorer.classify", __doc__).flat()
        with quiet_stdout():
            from tactile_explorer.recordings import classify

            results = classify(files, **{name: values[name] for name in flags if name != "json"})
        rows = [{name: value for name, value in row.items() if name != "pose"} | (row["pose"] or {}) for row in results]
        table = tabulate(rows, "keys", floatfmt=".3f", disable_numparse=[0, 2, 5])
        print(json.dumps({"results": results}) if values["json"] else table)


if __name__ == "__main__":
    main()
