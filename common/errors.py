"""Errors and notices, which a command prints as one line."""

import contextlib
import logging
import sys
from collections.abc import Iterator

NOTICES = logging.getLogger("tabletop_rl")


class UserError(ValueError):
    """A mistake that the user can put right. The message names the cause and the cure."""


class RunError(RuntimeError):
    """A fault that ends a run, such as a dead worker or a non-finite loss. Saved checkpoints stay intact."""


def notice(message: str) -> None:
    """Say something on standard error, and in the log of the run if there is one."""
    NOTICES.warning(message)


@contextlib.contextmanager
def reporting_errors() -> Iterator[None]:
    """End a command with a message and no traceback: status 2 for a mistake, 1 for a fault."""
    try:
        yield
    except (UserError, RunError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        raise SystemExit(2 if isinstance(error, UserError) else 1) from None
    except MemoryError:
        print("error: that does not fit in memory; ask for fewer envs, episodes or objects", file=sys.stderr)
        raise SystemExit(2) from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None
