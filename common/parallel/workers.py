"""Objects that live in worker processes, with failures reported by name."""

import contextlib
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection
from typing import Any

import threadpoolctl
import torch

from common.errors import RunError, UserError
from common.storage.pickling import dumps, main_is_a_file


class Worker:
    """A single-threaded process that holds the object `build()`. `build` may be a lambda or a notebook's.

    Requests are answered in order. Starting returns at once, so that several workers start together.
    """

    def __init__(self, name: str, build: Callable[[], Any], timeout_s: float = 600.0) -> None:
        self.name, self._timeout_s = name, timeout_s
        message = dumps(build)
        # Forking a process that has threads, or a graphics driver, is not safe.
        context = multiprocessing.get_context("spawn")
        self._pipe, far_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(far_end,), name=name, daemon=True)
        with _sigint_blocked(), _unreadable_main_hidden():
            self._process.start()
        far_end.close()
        # A large message waits for the worker to finish its imports.
        self._starting = threading.Thread(target=self._send, args=(message,), daemon=True)
        self._starting.start()

    def request(self, method: str, *args: Any) -> None:
        self._starting.join()
        self._send(dumps((method, args)))

    def result(self) -> Any:
        if not self._pipe.poll(self._timeout_s):
            self._process.kill()
            raise RunError(f"{self.name} gave no answer for {self._timeout_s:g} s and was stopped")
        try:
            failure, value = pickle.loads(self._pipe.recv_bytes())
        except (EOFError, OSError):
            self._process.join(5)
            raise RunError(f"{self.name} died with exit code {self._process.exitcode}") from None
        if failure is UserError:
            raise UserError(value)
        if failure:
            raise RunError(f"{self.name} failed:\n{value}")
        return value

    def close(self) -> None:
        """Stop at once: a worker holds nothing that needs saving, and a simulator can take seconds to unload."""
        self._process.kill()
        self._process.join()
        self._starting.join()
        self._pipe.close()

    def _send(self, message: bytes) -> None:
        # `result` reports a dead worker, with what it said last.
        with contextlib.suppress(OSError):
            self._pipe.send_bytes(message)


def call_all(workers: Sequence[Worker], method: str, arguments: Sequence[Sequence[Any]]) -> list[Any]:
    """Call `method` in all workers at once, each with its own arguments."""
    for worker, args in zip(workers, arguments, strict=True):
        worker.request(method, *args)
    return [worker.result() for worker in workers]


@contextlib.contextmanager
def _sigint_blocked() -> Iterator[None]:
    """Block SIGINT. A process started meanwhile inherits that, so Ctrl-C cannot interrupt its imports."""
    resource_tracker.ensure_running()  # Starting that would lift the mask.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextlib.contextmanager
def _unreadable_main_hidden() -> Iterator[None]:
    """A new process runs `__main__.__file__` again, and would die if that is `<stdin>`."""
    main = vars(sys.modules["__main__"])
    hidden = {"__file__": main.pop("__file__")} if "__file__" in main and not main_is_a_file() else {}
    try:
        yield
    finally:
        main.update(hidden)


def _serve(pipe: Connection) -> None:
    # Ctrl-C reaches the whole process group, and the parent still needs its workers to finish the iteration.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, args=(os.getppid(),), daemon=True).start()
    # Simulators print from C, and standard output may be reserved for JSON.
    os.dup2(2, 1)
    torch.set_num_threads(1)
    threadpoolctl.threadpool_limits(1)
    try:
        served = pickle.loads(pipe.recv_bytes())()
        while True:
            method, args = pickle.loads(pipe.recv_bytes())
            pipe.send_bytes(dumps((None, getattr(served, method)(*args))))
    except UserError as error:
        report: tuple[type, str] = UserError, str(error)
    except Exception:
        report = RunError, traceback.format_exc()
    with contextlib.suppress(OSError):
        pipe.send_bytes(dumps(report))


def _exit_with_parent(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)
