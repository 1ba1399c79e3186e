"""The gradient step that PPO and supervised training share."""

import math
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from common import ranks
from common.errors import RunError
from common.parallel.hardware import has_fast_bf16


class Optimizer:
    """Adam with gradient clipping, which refuses to apply a non-finite gradient.

    The parameters in `clipped_apart` have their gradients clipped on their own, and the rest together. Several
    ranks start from rank 0's weights and apply their mean gradient, so their weights stay the same.
    """

    def __init__(
        self,
        parameters: Iterable[nn.Parameter],
        learning_rate: float,
        max_grad_norm: float = math.inf,
        clipped_apart: Iterable[nn.Parameter] = (),
        use_bf16: bool = False,
    ) -> None:
        self._parameters = [parameter for parameter in parameters if parameter.requires_grad]
        apart = set(clipped_apart)
        groups = ([p for p in self._parameters if p not in apart], [p for p in self._parameters if p in apart])
        self._clip_groups = [group for group in groups if group]
        self._initial_rate, self._max_grad_norm = learning_rate, max_grad_norm
        self._use_bf16 = use_bf16 and has_fast_bf16(self._parameters[0].device)
        ranks.broadcast_from_main_process(self._parameters)
        self.restart()

    def restart(self) -> None:
        """Begin a new phase: forget Adam's moments and return to the initial rate."""
        self._adam = torch.optim.Adam(self._parameters, self._initial_rate, eps=1e-5, fused=True)

    @property
    def learning_rate(self) -> float:
        return self._adam.param_groups[0]["lr"]

    def scale_rate(self, share: float) -> None:
        """Set the learning rate to `share` of the initial one."""
        self._adam.param_groups[0]["lr"] = self._initial_rate * share

    def autocast(self) -> AbstractContextManager[Any]:
        """The context for forward passes."""
        return torch.autocast(self._parameters[0].device.type, torch.bfloat16) if self._use_bf16 else nullcontext()

    def minimize(self, loss: Tensor) -> None:
        for parameter in self._parameters:
            parameter.grad = None
        loss.backward()
        groups = [[(weight, weight.grad) for weight in group if weight.grad is not None] for group in self._clip_groups]
        ranks.average([gradient for group in groups for _, gradient in group])
        norms = [_norm([gradient for _, gradient in group]) for group in groups]
        if not math.isfinite(sum(norms) + loss.item()):
            raise RunError("the loss or its gradient is not finite; check the rewards, or lower the learning rate")
        for group, norm in zip(groups, norms, strict=True):
            if group:
                self._step(group, norm / self._max_grad_norm)

    def _step(self, pairs: Sequence[tuple[Tensor, Tensor]], excess: float) -> None:
        """Adam's functional form, which also divides by the `excess`. On a small network `Adam.step` is far slower."""
        weights, gradients = map(list, zip(*pairs, strict=True))
        states, settings = [self._adam.state[weight] for weight in weights], self._adam.param_groups[0]
        for weight, state in zip(weights, states, strict=True):
            if not state:
                step = torch.zeros((), dtype=torch.float32, device=weight.device)
                state.update(step=step, exp_avg=torch.zeros_like(weight), exp_avg_sq=torch.zeros_like(weight))
        first, second, steps = ([state[key] for state in states] for key in ("exp_avg", "exp_avg_sq", "step"))
        options = {key: settings[key] for key in ("lr", "weight_decay", "eps", "amsgrad", "maximize")}
        options["beta1"], options["beta2"] = settings["betas"]
        divisor = steps[0].new_full((), excess) if excess > 1 else None
        adam(weights, gradients, first, second, [], steps, fused=True, grad_scale=divisor, **options)

    def state_dict(self) -> dict[str, Any]:
        return self._adam.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._adam.load_state_dict(state)


def _norm(gradients: list[Tensor]) -> float:
    if gradients and gradients[0].is_cpu:
        return math.hypot(*(torch.linalg.vector_norm(gradient).item() for gradient in gradients))
    # A GPU should be waited for only once.
    return nn.utils.get_total_norm(gradients).item()


def linear_schedule(progress: float, final_share: float) -> float:
    """Falls from 1 to `final_share` as `progress` goes from 0 to 1."""
    return 1 - (1 - final_share) * min(max(progress, 0.0), 1.0)


def split_evenly(indices: Tensor, largest: int) -> tuple[Tensor, ...]:
    """Minibatches of at most `largest` that differ in size by at most one. None is left with a single sample."""
    return indices.tensor_split(max(1, min(math.ceil(len(indices) / largest), len(indices) // 2)))
