"""Messages between our own processes."""

import io
import pickle
import sys
from pathlib import Path
from types import FunctionType
from typing import Any

import cloudpickle
import torch

from common.errors import UserError


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if type(value) is torch.Tensor:
            # As an array, which is many times faster than torch's own format.
            return torch.from_numpy, (value.detach().cpu().numpy(),)
        if isinstance(value, (type, FunctionType)) and (value.__module__ == "__main__" or "<" in value.__qualname__):
            return _with_its_code(value)
        return NotImplemented


def dumps(value: Any) -> bytes:
    """Pickle `value`. Lambdas, closures and what a notebook defines go with their code, as they cannot be imported."""
    buffer = io.BytesIO()
    _Pickler(buffer, pickle.HIGHEST_PROTOCOL).dump(value)
    return buffer.getvalue()


def main_is_a_file() -> bool:
    """Whether a new process can import `__main__`, as it cannot a notebook, `python -c` or standard input."""
    return Path(getattr(sys.modules["__main__"], "__file__", "")).is_file()


def _with_its_code(value: Any) -> Any:
    try:
        return pickle.loads, (cloudpickle.dumps(value),)
    except (pickle.PicklingError, TypeError) as error:
        if main_is_a_file() and "<" not in value.__qualname__:
            return NotImplemented  # The receiver imports the script, and makes such globals anew.
        raise UserError(
            f"cannot send {value.__qualname__} to another process ({error}); create that object inside it"
        ) from error
