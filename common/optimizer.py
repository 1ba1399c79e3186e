"""The gradient step that PPO and supervised training share."""

import math
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from common import ranks
from common.config import OptimizerName
from common.errors import RunError
from common.parallel.hardware import has_fast_bf16

_LARGEST_RATE_STEP = 1.5
_RATE_RANGE = 100.0
"""An adapted rate stays within this factor of the initial one."""
_LARGEST_PRECONDITIONER = 1024
"""SOAP does not rotate a longer axis of a weight, since that takes time cubic in its length."""


class Optimizer:
    """Adam or SOAP (Vyas et al., 2024) with gradient clipping, which refuses to apply a non-finite gradient.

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
        name: OptimizerName = "adam",
    ) -> None:
        self._parameters = [parameter for parameter in parameters if parameter.requires_grad]
        apart = set(clipped_apart)
        groups = ([p for p in self._parameters if p not in apart], [p for p in self._parameters if p in apart])
        self._clip_groups = [group for group in groups if group]
        self._name, self._initial_rate, self._max_grad_norm = name, learning_rate, max_grad_norm
        self._use_bf16 = use_bf16 and has_fast_bf16(self._parameters[0].device)
        ranks.broadcast_from_main_process(self._parameters)
        self.restart()

    def restart(self) -> None:
        """Begin a new phase: forget the gradients' moments and return to the initial rate."""
        self._algorithm = _ALGORITHMS[self._name](self._parameters, self._initial_rate)

    @property
    def learning_rate(self) -> float:
        return self._algorithm.param_groups[0]["lr"]

    def scale_rate(self, share: float) -> None:
        """Set the learning rate to `share` of the initial one."""
        self._algorithm.param_groups[0]["lr"] = self._initial_rate * share

    def adapt_rate(self, kl: float, target_kl: float) -> None:
        """Move the learning rate towards the one at which an update that gave `kl` would give `target_kl`."""
        # The divergence grows with the square of the step.
        factor = math.sqrt(target_kl / kl) if kl > 0 else math.inf
        share = _within(factor, _LARGEST_RATE_STEP) * self.learning_rate / self._initial_rate
        self.scale_rate(_within(share, _RATE_RANGE))

    def autocast(self) -> AbstractContextManager[Any]:
        """The context for forward passes."""
        return torch.autocast(self._parameters[0].device.type, torch.bfloat16) if self._use_bf16 else nullcontext()

    def minimize(self, loss: Tensor) -> None:
        """Take one step down the gradient of `loss`."""
        self._algorithm.zero_grad()
        loss.backward()
        ranks.average([weight.grad for weight in self._parameters if weight.grad is not None])
        norms = [nn.utils.clip_grad_norm_(group, self._max_grad_norm, foreach=True) for group in self._clip_groups]
        if not math.isfinite(sum(norm.item() for norm in norms) + loss.item()):
            raise RunError("the loss or its gradient is not finite; check the rewards, or lower the learning rate")
        self._algorithm.step()

    def state_dict(self) -> dict[str, Any]:
        return self._algorithm.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._algorithm.load_state_dict(state)


def _adam(parameters: list[nn.Parameter], learning_rate: float) -> torch.optim.Optimizer:
    return torch.optim.Adam(parameters, learning_rate, eps=1e-5, fused=True)


def _soap(parameters: list[nn.Parameter], learning_rate: float) -> torch.optim.Optimizer:
    # The package imports all its hundred optimisers, so only a run that asks for this one waits for them.
    from pytorch_optimizer import SOAP

    return SOAP(parameters, learning_rate, (0.9, 0.99), weight_decay=0.0, max_precondition_dim=_LARGEST_PRECONDITIONER)


_ALGORITHMS = {"adam": _adam, "soap": _soap}


def _within(ratio: float, factor: float) -> float:
    return min(max(ratio, 1 / factor), factor)


def linear_schedule(progress: float, final_share: float) -> float:
    """Falls from 1 to `final_share` as `progress` goes from 0 to 1."""
    return 1 - (1 - final_share) * min(max(progress, 0.0), 1.0)


def split_evenly(indices: Tensor, largest: int) -> tuple[Tensor, ...]:
    """Minibatches of at most `largest` that differ in size by at most one. None is left with a single sample."""
    return indices.tensor_split(max(1, min(math.ceil(len(indices) / largest), len(indices) // 2)))
