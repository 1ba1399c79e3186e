"""A tuple of tensors as one vector, so that a controller's state is a single input and output of its ONNX file."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

Shapes = Sequence[tuple[int, ...]]


def packed_size(shapes: Shapes) -> int:
    return sum(map(math.prod, shapes))


def pack(parts: Sequence[Tensor], batch: Sequence[int] = ()) -> Tensor:
    return torch.cat([part.float().reshape(*batch, -1) for part in parts], -1)


def unpack(packed: Tensor, shapes: Shapes) -> list[Tensor]:
    parts = packed.split([math.prod(shape) for shape in shapes], -1)
    return [part.reshape((*packed.shape[:-1], *shape)) for part, shape in zip(parts, shapes, strict=True)]
