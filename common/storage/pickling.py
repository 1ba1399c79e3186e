"""Messages between our own processes."""

import io
import pickle
from typing import Any

import torch


class _Pickler(pickle.Pickler):
    """Sends tensors as arrays, which is many times faster than torch's own format."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is torch.Tensor:
            return torch.from_numpy, (value.detach().cpu().numpy(),)
        return NotImplemented


def dumps(value: Any) -> bytes:
    buffer = io.BytesIO()
    _Pickler(buffer, pickle.HIGHEST_PROTOCOL).dump(value)
    return buffer.getvalue()
