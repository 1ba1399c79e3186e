"""The default MLP. It is so small that torch's cost for each call outweighs the arithmetic, so it makes few calls."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from common.model import mlp

Layers = list[tuple[Tensor, Tensor]]
"""Each layer's matrix [inputs, outputs] and bias."""

_MINUS_ONE = torch.tensor(-1.0)


class TanhMLP(nn.Module):
    """The function of `mlp(sizes, nn.Tanh, output_gain)`, with one parameter and as one node of autograd's graph."""

    def __init__(self, sizes: Sequence[int], output_gain: float = 1.0) -> None:
        super().__init__()
        parts = [weight.detach().t().ravel() for weight in mlp(sizes, nn.Tanh, output_gain).parameters()]
        self.weights, self._shapes = nn.Parameter(torch.cat(parts)), list(itertools.pairwise(sizes))
        self._layers = self._split(self.weights.detach())

    @property
    def layers(self) -> Layers:
        """Views of the weights, which are made anew when those have moved."""
        if self._layers[0][0].data_ptr() != (weights := self.weights).data_ptr():
            self._layers = self._split(weights.detach())
        return self._layers

    def forward(self, inputs: Tensor) -> Tensor:
        if not torch.is_autocast_enabled(inputs.device.type):
            return self._run(inputs)
        with torch.autocast(inputs.device.type, enabled=False):
            return self._run(inputs.float())

    def in_numpy(self) -> Callable[[np.ndarray], np.ndarray]:
        *hidden, (last_matrix, last_bias) = [(matrix.numpy(), bias.numpy()) for matrix, bias in self.layers]

        def forward(values: np.ndarray) -> np.ndarray:
            for matrix, bias in hidden:
                values = np.tanh(values.dot(matrix) + bias)
            return values.dot(last_matrix) + last_bias

        return forward

    def _run(self, inputs: Tensor) -> Tensor:
        if torch.is_grad_enabled():
            return _Differentiable.apply(inputs, self.weights, self.layers)
        return _activations(inputs, self.layers)[-1]

    def _split(self, weights: Tensor) -> Layers:
        parts = iter(weights.split([size for rows, columns in self._shapes for size in (rows * columns, columns)]))
        return [(next(parts).view(shape), next(parts)) for shape in self._shapes]


def _activations(inputs: Tensor, layers: Layers) -> list[Tensor]:
    """Each layer's inputs, and then the outputs."""
    values = [inputs]
    for matrix, bias in layers[:-1]:
        # tanh(x) = 2 sigmoid(2x) - 1, and on an AMD CPU torch's sigmoid is three times as fast as its tanh.
        sigmoid = torch.addmm(bias, values[-1], matrix, beta=2, alpha=2).sigmoid_()
        values.append(torch.add(_MINUS_ONE, sigmoid, alpha=2, out=sigmoid))
    return [*values, torch.addmm(layers[-1][1], values[-1], layers[-1][0])]


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weights: Tensor, layers: Layers) -> Tensor:
        *context.inputs, outputs = _activations(inputs, layers)
        context.layers = layers
        return outputs

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor, None]:
        if torch.is_grad_enabled():
            raise NotImplementedError("TanhMLP has no second derivatives; give the agent a model of your own")
        parts: list[Tensor] = []
        for index in reversed(range(len(context.layers))):
            inputs = context.inputs[index]
            parts[:0] = inputs.t().mm(gradient).ravel(), gradient.sum(0)
            if index or context.needs_input_grad[0]:
                gradient = gradient.mm(context.layers[index][0].t())
            if index:
                # The slope of tanh is 1 - tanh².
                gradient.addcmul_(gradient * inputs, inputs, value=-1)
        return gradient if context.needs_input_grad[0] else None, torch.cat(parts), None
