"""A contact backend that is spread over worker processes."""

import functools

import numpy as np

from common.parallel.workers import Worker, call_all
from tactile_explorer.assets.parts import Parts
from tactile_explorer.config import TaskConfig
from tactile_explorer.sim.contact import Contacts, Scenes


class WorkerContacts(Contacts):
    """Each worker reads a share of the scenes. They hold no state, so the readings are those of one process."""

    def __init__(self, backend: type[Contacts], parts: Parts, task: TaskConfig, num_workers: int) -> None:
        super().__init__(parts, task)
        build = functools.partial(backend, parts, task)
        self._workers = [Worker(f"contact worker {index}", build) for index in range(num_workers)]

    def touches(self, scenes: Scenes, cells: np.ndarray) -> np.ndarray:
        shares = np.array_split(np.arange(len(scenes)), len(self._workers))
        arguments = [(scenes[rows], cells if len(cells) == 1 else cells[rows]) for rows in shares]
        return np.concatenate(call_all(self._workers, "touches", arguments))

    def close(self) -> None:
        for worker in self._workers:
            worker.close()
