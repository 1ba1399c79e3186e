"""A reward for each step's progress, which a teacher that learns by PPO gets on top of the task's.

The task's reward depends on the state, so the gain from one good action is spread over many later steps and drowned in
their noise. Without this shaping, a policy long keeps the object pressed to the table, where it cannot be dropped.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from common.envs.base import Observation, Step, Wrapper
from stack_cube.task.control import SHIFT_M
from stack_cube.task.rules import CUBE_M, GRASPING, LAG, OBJECT_POSITION, RISE, TARGET_POSITION, TOOL

_REWARD_PER_STEP, _CHANGE_STEPS = 0.1, 20
_CLEARANCE_M, _PLACED_M = 0.008, 0.003
_CARRYING, _LETTING_GO = 1, 2


class TaskProgress(NamedTuple):
    stage: Tensor
    """0 while reaching, 1 while carrying, 2 while letting go."""
    steps: Tensor
    """The estimated steps to the end of the stage."""
    looseness: Tensor
    """From 0 to 2, as a carried object hangs further from the middle of the hand."""


class ProgressReward(Wrapper):
    def reset(self, seed: int) -> Observation:
        obs = self.env.reset(seed)
        self._progress = task_progress(obs)
        return obs

    def step(self, actions: Tensor) -> Step:
        step = self.env.step(actions)
        before, self._progress = self._progress, task_progress(step.obs)
        stage, steps, looseness = self._progress
        progress = (before.steps - steps).clamp(-2, 2) * ((stage == before.stage) & ~step.done)
        # Reward the gripper action itself: at the joint limit the target does not move, so it shows no progress.
        progress += (before.stage == _LETTING_GO) * actions[:, -1].to(progress)
        return step._replace(reward=step.reward + _REWARD_PER_STEP * (progress - looseness))


class RewardChange(Wrapper):
    """For a task with no shaping of its own: each rise of its reward is paid again, at once and several times over."""

    def reset(self, seed: int) -> Observation:
        self._before = torch.full((self.num_envs,), torch.nan)
        return self.env.reset(seed)

    def step(self, actions: Tensor) -> Step:
        step = self.env.step(actions)
        now = torch.stack([term for name, term in step.info.items() if name.startswith("reward/")]).sum(0)
        change, self._before = (now - self._before).nan_to_num(), now.masked_fill(step.done, torch.nan)
        return step._replace(reward=step.reward + _CHANGE_STEPS * change)


def task_progress(obs: Observation) -> TaskProgress:
    """Measure progress by the commanded tool pose, which follows an action at once even if the arm is blocked."""
    state, truth = obs["state"], obs["truth"]
    position, target, tool, lag = truth[:, OBJECT_POSITION], truth[:, TARGET_POSITION], state[:, TOOL], state[:, LAG]
    height_m = position[:, 2] - target[:, 2] - truth[:, RISE]
    placed = (height_m.abs() < _PLACED_M) & ((position - target)[:, :2].norm(dim=1) < CUBE_M / 3)
    stage = torch.where(placed, _LETTING_GO, truth[:, GRASPING].long())
    across_m = (position + lag - target)[:, :2].norm(dim=1)
    wanted_height_m = (across_m - CUBE_M / 4).clamp(-0.001, _CLEARANCE_M)
    carry_m = across_m + 1.5 * (height_m + lag[:, 2] - wanted_height_m).abs()
    steps = torch.where(stage > 0, carry_m, (position - lag - tool).norm(dim=1)) / SHIFT_M
    looseness = (((position - tool).norm(dim=1) - 0.005) / 0.01).clamp(0, 2)
    return TaskProgress(stage, steps, (stage == _CARRYING) * looseness)
