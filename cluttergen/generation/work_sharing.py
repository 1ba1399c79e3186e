"""Sharing a stream of tasks among workers."""

import collections
from collections.abc import Iterable, Iterator
from typing import Any

from common.parallel.workers import Worker


def in_workers(workers: list[Worker], method: str, tasks: Iterable[Any]) -> Iterator[Any]:
    """The results of `method` for each task, in order."""
    # Each has more tasks waiting, so that it does not idle while another's answer is awaited.
    asked: collections.deque[Worker] = collections.deque()
    for index, task in enumerate(tasks):
        if len(asked) == 3 * len(workers):
            yield asked.popleft().result()
        asked.append(workers[index % len(workers)])
        asked[-1].request(method, task)
    for worker in asked:
        yield worker.result()
