"""A reward for each step's progress, which a teacher that learns by PPO gets on top of the task's.

The task's reward pays for where things are, so a good step earns only a little, spread over many later ones, and less
than the noise in those. A learner then presses the cube to the table for a long time, where it cannot be dropped.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from common.envs.base import Observation, Step, Wrapper
from stack_cube.task.control import SHIFT_M
from stack_cube.task.rules import CUBE_M, GRASPING, GREEN, LAG, RED, RISE, TOOL

_PAY = 0.1
"""For one full step of progress."""
_CLEARANCE_M, _PLACED_M = 0.008, 0.003
_CARRYING, _LETTING_GO = 1, 2


class Standing(NamedTuple):
    stage: Tensor
    """0 while reaching."""
    steps: Tensor
    """About how many are left of the stage's way."""
    looseness: Tensor
    """From 0 to 2, as a carried cube hangs further from the middle of the hand."""


class PaidForProgress(Wrapper):
    def reset(self, seed: int) -> Observation:
        obs = self.env.reset(seed)
        self._standing = standing(obs)
        return obs

    def step(self, actions: Tensor) -> Step:
        step = self.env.step(actions)
        before, self._standing = self._standing, standing(step.obs)
        stage, steps, looseness = self._standing
        progress = (before.steps - steps).clamp(-2, 2) * ((stage == before.stage) & ~step.done)
        # By the action: while the jaw's target is at its stop, a weaker squeeze changes nothing that could be paid for.
        progress += (before.stage == _LETTING_GO) * actions[:, -1].to(progress)
        return step._replace(reward=step.reward + _PAY * (progress - looseness))


def standing(obs: Observation) -> Standing:
    """It goes by the commanded tool, which answers an action at once, even where the real one is blocked."""
    state, truth = obs["state"], obs["truth"]
    red, green, tool, lag = truth[:, RED], truth[:, GREEN], state[:, TOOL], state[:, LAG]
    height_m = red[:, 2] - green[:, 2] - truth[:, RISE]
    placed = (height_m.abs() < _PLACED_M) & ((red - green)[:, :2].norm(dim=1) < CUBE_M / 3)
    stage = torch.where(placed, _LETTING_GO, truth[:, GRASPING].long())
    across_m = (red + lag - green)[:, :2].norm(dim=1)
    wanted_height_m = (across_m - CUBE_M / 4).clamp(-0.001, _CLEARANCE_M)
    carry_m = across_m + 1.5 * (height_m + lag[:, 2] - wanted_height_m).abs()
    steps = torch.where(stage > 0, carry_m, (red - lag - tool).norm(dim=1)) / SHIFT_M
    looseness = (((red - tool).norm(dim=1) - 0.005) / 0.01).clamp(0, 2)
    return Standing(stage, steps, (stage == _CARRYING) * looseness)
