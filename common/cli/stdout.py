"""Keep standard output free for a command's result."""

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
    saved = os.dup(1)
    with Path(os.devnull).open("w") as nowhere, contextlib.redirect_stdout(nowhere if discard else sys.stderr):
        os.dup2(nowhere.fileno() if discard else 2, 1)
        try:
            yield
        finally:
            # C buffers what it prints, and would otherwise write it at exit, after the JSON.
            if os.name == "posix":
                ctypes.CDLL(None).fflush(None)
            os.dup2(saved, 1)
            os.close(saved)
