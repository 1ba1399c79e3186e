"""The gradient step that PPO and supervised training share."""

import math
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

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
        ranks.average([parameter.grad for parameter in self._parameters if parameter.grad is not None])
        for group in self._clip_groups:
            gradients = [parameter.grad for parameter in group if parameter.grad is not None]
            norm = torch.stack(torch._foreach_norm(gradients)).norm().item() if gradients else 0.0
            if not math.isfinite(norm + loss.item()):
                raise RunError("the loss or its gradient is not finite; check the rewards, or lower the learning rate")
            if norm > self._max_grad_norm:
                torch._foreach_mul_(gradients, self._max_grad_norm / norm)
        self._step()

    @torch.no_grad()
    def _step(self) -> None:
        """`Adam.step` makes the moments. After that we call its kernel, as its checks cost more on a small network."""
        weights = [parameter for parameter in self._parameters if parameter.grad is not None]
        states, settings = [self._adam.state.get(weight) for weight in weights], self._adam.param_groups[0]
        if not all(states):
            self._adam.step()
            return
        first, second, steps = ([state[key] for state in states if state] for key in ("exp_avg", "exp_avg_sq", "step"))
        torch._foreach_add_(steps, 1)
        gradients = [weight.grad for weight in weights if weight.grad is not None]
        numbers = {key: settings[key] for key in ("lr", "weight_decay", "eps", "amsgrad", "maximize")}
        beta1, beta2 = settings["betas"]
        torch._fused_adam_([*weights], gradients, first, second, [], steps, beta1=beta1, beta2=beta2, **numbers)

    def state_dict(self) -> dict[str, Any]:
        return self._adam.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._adam.load_state_dict(state)


def linear_schedule(progress: float, final_share: float) -> float:
    """Falls from 1 to `final_share` as `progress` goes from 0 to 1."""
    return 1 - (1 - final_share) * min(max(progress, 0.0), 1.0)


def split_evenly(indices: Tensor, largest: int) -> tuple[Tensor, ...]:
    """Minibatches of at most `largest` that differ in size by at most one. None is left with a single sample."""
    return indices.tensor_split(max(1, min(math.ceil(len(indices) / largest), len(indices) // 2)))
