"""TensorBoard's event file."""

import time
from pathlib import Path

import dowel
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from common.logs.metrics import Metrics
from common.storage.files import make_folder


class TensorBoardOutput(dowel.LogOutput):
    """Writes each row at once. dowel's own output leaves that to a thread, and hangs when a full disk ends it."""

    types_accepted = (dowel.TabularInput,)

    def __init__(self, folder: Path, earlier_rows: list[Metrics]) -> None:
        for events in make_folder(folder).glob("events.*"):
            events.unlink()
        # Under a new name, which makes a running TensorBoard read it.
        self._writer = RecordWriter((folder / f"events.out.tfevents.{time.time_ns()}").open("wb"))
        self._writer.write(Event(wall_time=time.time(), file_version="brain.Event:2").SerializeToString())
        for row in earlier_rows:
            self._write(row)
        self._writer.flush()

    def record(self, data: dowel.TabularInput, prefix: str = "") -> None:
        self._write(data.as_dict)
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()

    def _write(self, row: Metrics) -> None:
        values = [Summary.Value(tag=key, simple_value=value) for key, value in row.items() if key != "global_step"]
        event = Event(wall_time=time.time(), step=int(row["global_step"]), summary=Summary(value=values))
        self._writer.write(event.SerializeToString())
