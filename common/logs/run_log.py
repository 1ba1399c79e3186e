"""All of one run's logs behind one object."""

import contextlib
import logging.handlers
import queue
from pathlib import Path

import dowel

from common.config import TrainConfig
from common.errors import NOTICES
from common.logs.console import Progress, training_status
from common.logs.curves import plot_curves
from common.logs.metrics import Metrics
from common.logs.progress_csv import CsvOutput
from common.logs.tensorboard import TensorBoardOutput
from common.logs.tracking import WandbOutput


class RunLog:
    """Opens the logs in `folder`.

    Rows after `step`, and text after `text_bytes`, are dropped: a resumed run is about to make them again.
    """

    def __init__(
        self, folder: Path, config: TrainConfig, label: str, step: int, text_bytes: int, progress: float
    ) -> None:
        self._folder, self._label = folder, label
        self._csv = CsvOutput(folder, step)
        with (folder / "log.txt").open("ab") as text:
            text.truncate(min(text_bytes, text.tell()))
        self._outputs = [
            self._csv,
            dowel.TextOutput(str(folder / "log.txt")),
            TensorBoardOutput(folder / "tensorboard", self._csv.rows(), config.flat()),
        ]
        if config.run.track:
            self._outputs.append(WandbOutput(folder, config))
        self._logger = dowel.Logger()
        for output in self._outputs:
            self._logger.add_output(output)
        self._console = Progress(label, progress)
        self._notices: queue.SimpleQueue[logging.LogRecord] = queue.SimpleQueue()
        # Python prints notices by itself only while they have no handler.
        printers = [] if NOTICES.hasHandlers() else [logging.StreamHandler()]
        self._handlers = [logging.handlers.QueueHandler(self._notices), *printers]
        for handler in self._handlers:
            NOTICES.addHandler(handler)

    @property
    def text_bytes(self) -> int:
        return (self._folder / "log.txt").stat().st_size

    def message(self, text: str) -> None:
        self._logger.log(text)
        self._logger.dump_all()

    def write_notices(self) -> None:
        while not self._notices.empty():
            self.message(self._notices.get().getMessage())

    def row(self, row: Metrics, progress: float) -> None:
        self._logger.log(_tabular(row))
        self._logger.dump_all()
        self._console.show(progress, training_status(row), force="validation/score" in row)

    def plot(self) -> None:
        plot_curves(self._csv.rows(), self._folder / "curves.png", self._label)

    def close(self) -> None:
        self._console.close()
        for handler in self._handlers:
            NOTICES.removeHandler(handler)
        with contextlib.ExitStack() as stack:
            for output in self._outputs:
                stack.callback(output.close)


def _tabular(row: Metrics) -> dowel.TabularInput:
    """A new table for each row, since a reused one repeats the values that were not recorded again."""
    table = dowel.TabularInput()
    for key, value in row.items():
        table.record(key, value)
    return table
