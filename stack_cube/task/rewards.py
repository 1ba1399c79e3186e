"""The two dense rewards. Each gives named terms [B], whose sum runs from 0 to 1."""

from collections.abc import Callable

import torch
from torch import Tensor

from stack_cube.task.control import MAX_TARGET_ERROR_M
from stack_cube.task.rules import CUBE_M, OPEN_RAD, Snapshot

_SHUT_RAD, _WIDE_RAD = -0.2, OPEN_RAD + 0.2
_EASING_RAD = 0.1


def staged(scene: Snapshot) -> dict[str, Tensor]:
    """Each stage has a higher reward than the one before, and letting go a higher one than holding on."""
    lift, to_goal = scene.lift, scene.goal - scene.red
    resting = scene.stacked & (to_goal[:, :2].norm(dim=1) < CUBE_M / 2) & ~scene.success
    held = scene.grasping & ~resting & ~scene.success
    # Measure opening by the gripper's target: the jaw stays put until the squeeze is undone, and can be prised open.
    opening = ((scene.targets[:, 5] - _SHUT_RAD) / (_WIDE_RAD - _SHUT_RAD)).clamp(0, 1)
    # Penalise pressing down: such a hand falls on the tower as it opens, so the policy would never learn to open it.
    gentleness = (1 + scene.lag[:, 2] / MAX_TARGET_ERROR_M).clamp(0, 1)
    # Penalise any squeeze at once, or the policy keeps closing the jaw again before it is wide enough to succeed.
    easing = (1 + (scene.targets[:, 5] - scene.joints[:, 5]) / _EASING_RAD).clamp(0, 1)
    terms = {
        "reach": ~(held | resting | scene.success) * _nearness((scene.red - scene.tool.position).norm(dim=1), 15),
        "carry": held * (2 + (lift / CUBE_M).clamp(0, 1) + 2 * _nearness(to_goal.norm(dim=1), 15)),
        "release": resting * (5 + gentleness + 1.5 * opening + 2.4 * easing),
        "success": 10.0 * scene.success,
    }
    return {name: term / 10 for name, term in terms.items()}


def original(scene: Snapshot) -> dict[str, Tensor]:
    """The original's reward. Letting go first lowers it, which is why the original forced the gripper open."""
    grasp, lift_m = scene.grasping.float(), scene.lift
    across_m = (scene.red - scene.green)[:, :2].norm(dim=1)
    lift = grasp * _nearness((lift_m - lift_m.clamp(0.03, 0.05)).abs(), 20)
    align = 0.2 + 0.8 * grasp * (lift_m > 0.03) * _nearness(across_m, 5)
    terms = {
        "reach": (1 - grasp) * (lift_m < CUBE_M / 3) * _nearness((scene.red - scene.tool.position).norm(dim=1), 5),
        "grasp": 1.5 * grasp,
        "lift": 4 * lift * align,
        "place": 4 * grasp * (across_m < 0.02) * _nearness((scene.red - scene.goal)[:, 2].abs(), 10),
    }
    return {name: term * ~scene.success / 15 for name, term in terms.items()} | {"success": scene.success.float()}


REWARDS: dict[str, Callable[[Snapshot], dict[str, Tensor]]] = {"staged": staged, "original": original}


def total(terms: dict[str, Tensor]) -> Tensor:
    return torch.stack(list(terms.values())).sum(0)


def _nearness(distance_m: Tensor, steepness: float) -> Tensor:
    return 1 - torch.tanh(steepness * distance_m)
