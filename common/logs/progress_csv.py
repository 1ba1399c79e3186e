"""progress.csv, which the user may save from a spreadsheet at any time."""

import contextlib
import csv
import shutil
from pathlib import Path

import dowel

from common.errors import notice
from common.logs.metrics import Metrics
from common.logs.tensorboard import read_event_rows
from common.storage.files import atomic_write, write_csv
from common.storage.outputs import set_aside

_OWN_COPY = ".progress"
"""A hidden twin of progress.csv. A run reads its history from this, so it need not make sense of an edited file."""


def read_rows(path: Path) -> list[Metrics]:
    """The whole rows of a progress file as a run writes it, each with the values that it has."""
    # What follows the last line break was cut off by a crash.
    lines = path.read_text(encoding="utf-8").split("\n")[:-1] if path.exists() else []
    return [
        {key: int(text) if text.isdigit() else float(text) for key, text in row.items() if text}
        for row in csv.DictReader(lines)
    ]


class CsvOutput(dowel.LogOutput):
    """Keeps the rows up to `step` and appends to them; dowel's own output would empty the file on resuming."""

    types_accepted = (dowel.TabularInput,)

    def __init__(self, folder: Path, step: int) -> None:
        self._path, self._own = folder / "progress.csv", folder / _OWN_COPY
        self._stamp_when_written: tuple[int, int] | None = None
        if not self._own.exists():
            self._write_own(_rows_without_own_copy(folder))
        self._keep_users_version()
        self._rewrite([row for row in self.rows() if row["global_step"] <= step])

    def rows(self) -> list[Metrics]:
        return read_rows(self._own)

    def record(self, data: dowel.TabularInput, prefix: str = "") -> None:
        row, untouched = data.as_dict, self._stamp() == self._stamp_when_written
        if untouched and row.keys() <= set(self._columns):
            for path in (self._own, self._path):
                with path.open("a", newline="", encoding="utf-8") as file:
                    csv.DictWriter(file, self._columns).writerow(row)
            self._stamp_when_written = self._stamp()
        else:
            self._keep_users_version()
            self._rewrite([*self.rows(), row])

    def _keep_users_version(self) -> None:
        # A crash can leave progress.csv short of the copy, which is written first.
        if self._path.exists() and not self._own.read_bytes().startswith(self._path.read_bytes()):
            notice(f"{self._path} was changed outside the run; that version is now {set_aside(self._path, 'edited')}.")

    def _write_own(self, rows: list[Metrics]) -> None:
        self._columns = write_csv(self._own, rows, ("global_step", "elapsed_s", "success_rate"))

    def _rewrite(self, rows: list[Metrics]) -> None:
        self._write_own(rows)
        with atomic_write(self._path) as temporary:
            shutil.copyfile(self._own, temporary)
        self._stamp_when_written = self._stamp()

    def _stamp(self) -> tuple[int, int] | None:
        return (self._path.stat().st_size, self._path.stat().st_mtime_ns) if self._path.exists() else None


def _rows_without_own_copy(folder: Path) -> list[Metrics]:
    """A folder's history without the hidden copy: progress.csv if it still has TensorBoard's rows, or else those."""
    events = read_event_rows(folder / "tensorboard")
    with contextlib.suppress(ValueError, AttributeError, KeyError, csv.Error):
        rows = read_rows(folder / "progress.csv")
        if [row["global_step"] for row in rows][: len(events)] == [row["global_step"] for row in events]:
            return rows
    return events
