"""Connecting to a Ray cluster."""

import contextlib
import logging
from collections.abc import Iterator
from typing import Any

from common.errors import RunError, UserError


@contextlib.contextmanager
def ray_cluster(address: str) -> Iterator[Any]:
    """Yields the `ray` module. What work on the cluster raises comes out as a `UserError` or a `RunError`."""
    try:
        import ray
    except ImportError:
        raise UserError("--ray-address needs Ray; install it with `pip install ray`") from None
    connected_before = ray.is_initialized()
    try:
        if not connected_before:
            ray.init(address, logging_level=logging.ERROR)
    except (ConnectionError, ValueError, ImportError) as error:
        reason = str(error).splitlines()[0][:150]
        raise UserError(f"cannot reach Ray at {address} ({reason}); check `ray status`") from error
    try:
        yield ray
    except ray.exceptions.RayError as error:
        cause = getattr(error, "cause", None)
        raise (cause if isinstance(cause, UserError) else RunError(f"a Ray worker failed:\n{error}")) from None
    finally:
        if not connected_before:
            ray.shutdown()
