"""What a command tells its user in one line: mistakes, faults and notices."""

import logging

NOTICES = logging.getLogger("tabletop_rl")


class UserError(ValueError):
    """A mistake that the user can put right. The message names the cause and the cure."""


class RunError(RuntimeError):
    """A fault that ends a run, such as a dead worker or a non-finite loss. Saved checkpoints stay intact."""


def notice(message: str) -> None:
    """Say something on standard error, and in the log of the run if there is one."""
    NOTICES.warning(message)
