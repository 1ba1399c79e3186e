"""progress.csv."""

import csv
from pathlib import Path

import dowel

from common.logs.metrics import Metrics
from common.storage.files import write_csv


def read_rows(path: Path) -> list[Metrics]:
    """The whole rows of a progress file, each with the values that it has."""
    # What follows the last line break was cut off by a crash.
    lines = path.read_text(encoding="utf-8").split("\n")[:-1] if path.exists() else []
    return [
        {key: int(text) if text.isdigit() else float(text) for key, text in row.items() if text}
        for row in csv.DictReader(lines)
    ]


class CsvOutput(dowel.LogOutput):
    """Appends to a CSV file, which dowel's own output would empty on resuming. A missing value is an empty cell."""

    types_accepted = (dowel.TabularInput,)

    def __init__(self, path: Path, earlier_rows: list[Metrics]) -> None:
        self._path = path
        self._rewrite(earlier_rows)

    def record(self, data: dowel.TabularInput, prefix: str = "") -> None:
        row = data.as_dict
        if row.keys() - self._columns:
            self._rewrite([*read_rows(self._path), row])
        else:
            with self._path.open("a", newline="", encoding="utf-8") as file:
                csv.DictWriter(file, self._columns).writerow(row)

    def _rewrite(self, rows: list[Metrics]) -> None:
        self._columns = write_csv(self._path, rows, ("global_step", "elapsed_s", "success_rate"))
