"""TensorBoard's event file."""

import json
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import dowel
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.compat.proto.summary_pb2 import Summary
from torch.utils.tensorboard import FileWriter
from torch.utils.tensorboard.summary import text

from common.logs.metrics import Metrics


def read_event_rows(folder: Path) -> list[Metrics]:
    """The rows that `TensorBoardOutput` wrote, in single precision."""
    events = [event for path in sorted(folder.glob("events.*")) for event in LegacyEventFileLoader(str(path)).Load()]
    rows = [
        (event.step, {value.tag: value.simple_value for value in event.summary.value if value.HasField("simple_value")})
        for event in events
    ]
    return [{"global_step": step} | values for step, values in rows if values]


class TensorBoardOutput(dowel.LogOutput):
    """Writes through torch's writer, which raises on a full disk, where dowel's own output hangs."""

    types_accepted = (dowel.TabularInput,)

    def __init__(self, folder: Path, earlier_rows: list[Metrics], settings: Mapping[str, Any]) -> None:
        for events in folder.glob("events.*"):
            events.unlink()
        self._writer = FileWriter(folder)
        # TensorBoard renders Markdown, and an indented block keeps the user's values as text.
        self._writer.add_summary(text("settings", textwrap.indent(json.dumps(settings, indent=2), "    ")), 0)
        self._write(earlier_rows)

    def record(self, data: dowel.TabularInput, prefix: str = "") -> None:
        self._write([data.as_dict])

    def close(self) -> None:
        self._writer.close()

    def _write(self, rows: list[Metrics]) -> None:
        for row in rows:
            values = [Summary.Value(tag=key, simple_value=value) for key, value in row.items() if key != "global_step"]
            self._writer.add_summary(Summary(value=values), row["global_step"])
        self._writer.flush()
