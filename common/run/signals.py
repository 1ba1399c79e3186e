"""Handle signals and a full disk."""

import contextlib
import errno
import signal
import threading
from collections.abc import Iterator

from common.errors import RunError


@contextlib.contextmanager
def catch_stop_signals() -> Iterator[threading.Event]:
    """Make Ctrl-C and SIGTERM only set the event. A second one raises `KeyboardInterrupt`."""
    requested = threading.Event()

    def handle(number: int, frame: object) -> None:
        if requested.is_set():
            raise KeyboardInterrupt
        requested.set()

    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                stack.callback(signal.signal, number, signal.signal(number, handle))
        yield requested


@contextlib.contextmanager
def reporting_full_disk(resume_command: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise RunError(f"the disk is full ({error.strerror}); make room, and carry on with {resume_command}") from error
