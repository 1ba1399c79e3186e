"""Show that a run is alive during a long iteration."""

import contextlib
import threading
from collections.abc import Callable, Iterator

from common.errors import notice

_INTERVAL_S = 30.0


@contextlib.contextmanager
def heartbeat(iteration_s: Callable[[], float]) -> Iterator[None]:
    done = threading.Event()

    def beat() -> None:
        while not done.wait(_INTERVAL_S):
            if iteration_s() > _INTERVAL_S:
                notice(f"This iteration, with any validation, has taken {iteration_s():.0f} s so far.")

    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        done.set()
