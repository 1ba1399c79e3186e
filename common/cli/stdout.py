"""Keep standard output free for a command's result, and libraries' chatter off the screen."""

import contextlib
import ctypes
import os
import sys
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def quiet_stdout(discard: bool = False) -> Iterator[None]:
    """Send all that is printed meanwhile, from C too, to standard error or nowhere."""
    sys.stdout.flush()
    with (
        Path(os.devnull).open("w") as nowhere,
        contextlib.redirect_stdout(nowhere if discard else sys.stderr),
        _redirected(1, nowhere.fileno() if discard else 2),
    ):
        yield


@contextlib.contextmanager
def quiet_stderr() -> Iterator[None]:
    """Discard what C prints to standard error meanwhile, such as PyBullet's build time when it is imported."""
    with Path(os.devnull).open("w") as nowhere, _redirected(2, nowhere.fileno()):
        yield


@contextlib.contextmanager
def _redirected(descriptor: int, target: int) -> Iterator[None]:
    saved = os.dup(descriptor)
    os.dup2(target, descriptor)
    try:
        yield
    finally:
        # C buffers what it prints, and would otherwise write it at exit, after the JSON.
        if os.name == "posix":
            ctypes.CDLL(None).fflush(None)
        os.dup2(saved, descriptor)
        os.close(saved)
