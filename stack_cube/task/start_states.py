"""Starts nearer the goal for training episodes, as reverse curricula have (Florensa et al., 2017).

From the real start a policy never sees a release succeed, so it never learns one. A start state is constructed, not
demonstrated: inverse kinematics puts the hand at a random point, and the object is put between its fingers.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from stack_cube.assets.arm_model import REST_POSE
from stack_cube.assets.chain import heading
from stack_cube.assets.kinematics import Kinematics
from stack_cube.task.control import top_down_turn
from stack_cube.task.rules import GraspOffsets, Snapshot

_OPEN_RAD, _AROUND_CUBE_RAD, _SQUEEZE_RAD = (0.4, 0.7), 0.36, -0.1
_HOVER_M, _LIFT_M, _DROP_M = 0.04, 0.05, 0.012
"""The highest starts: the hand above the object, the object above the table, and the object above its goal."""
_HELD_OFFSET_M = 0.0037
"""A held cube's centre is this far from the tool point, towards the fixed finger."""
_IK_STEPS, _IK_SHIFT_M = 10, 0.03


class Start(NamedTuple):
    joints: Tensor
    targets: Tensor
    object_position: np.ndarray
    object_yaw: float
    held: bool


StartState = Callable[[Snapshot, np.random.Generator], Start]
"""Makes a start from one scene that has just been reset."""


def reaching(state: Snapshot, rng: np.random.Generator) -> Start:
    """The open hand is round the object, or above it."""
    position, height_m = state.object_position[0].numpy(), _HOVER_M * rng.random()
    point = position + np.array([*rng.normal(0, 0.001 + 0.2 * height_m, 2), height_m])
    joints, yaw = _reach(state, point, 0.0, rng)
    joints[5] += rng.uniform(*_OPEN_RAD)
    return Start(joints, joints, position, yaw + rng.normal(0, 0.05 + 8 * height_m), held=False)


def carrying(state: Snapshot, rng: np.random.Generator) -> Start:
    """The hand holds the object, anywhere on the way."""
    position, goal = state.object_position[0].numpy(), state.goal[0].numpy()
    point = position + rng.random() ** 2 * (goal - position) * (1, 1, 0) + np.array([0, 0, _LIFT_M * rng.random()])
    return _holding(state, point, rng)


def placing(state: Snapshot, rng: np.random.Generator) -> Start:
    """The hand holds the object on its goal, or just above it."""
    offset = np.array([*rng.normal(0, 0.003, 2), max(rng.uniform(-_DROP_M / 2, _DROP_M), 0)])
    return _holding(state, state.goal[0].numpy() + offset, rng)


def hovering_poses(kinematics: Kinematics, tallest_m: float, count: int) -> Tensor:
    """Joint angles [count, 6] with the hand above the objects, as it is after a look at them or before another try."""
    rng, joints = np.random.default_rng(0), torch.tensor([REST_POSE]).repeat(count, 1)
    joints[:, 4:] = torch.tensor(rng.uniform((-1.6, 0.0), (1.6, 1.0), (count, 2)))
    points = torch.tensor(rng.uniform((0.165, -0.07, tallest_m + 0.035), (0.3, 0.07, tallest_m + 0.075), (count, 3)))
    for _ in range(_IK_STEPS):
        tool = kinematics.forward(joints)
        shift = (points.float() - tool.position).clamp(-_IK_SHIFT_M, _IK_SHIFT_M)
        joints[:, :5] = kinematics.move(joints, tool, shift, top_down_turn(tool.rotation, torch.zeros(count)))
    return joints


def _holding(state: Snapshot, point: np.ndarray, rng: np.random.Generator) -> Start:
    joints, yaw = _reach(state, point, _HELD_OFFSET_M, rng)
    joints[5] += _AROUND_CUBE_RAD
    return Start(joints, torch.tensor([*joints[:5], _SQUEEZE_RAD]), point, yaw, held=True)


def _reach(state: Snapshot, point: np.ndarray, offset_m: float, rng: np.random.Generator) -> tuple[Tensor, float]:
    """The joint angles [6] at which the tool points down, `offset_m` along its jaw axis from `point`, and its yaw.

    The offset is the cube's, and the gripper's angle is what this object needs beyond the cube's.
    """
    kinematics, joints, grasp = state.kinematics, torch.tensor([REST_POSE]), GraspOffsets.of(state.object_model)
    joints[0, 4], joints[0, 5] = rng.uniform(-1, 1), grasp.jaw_rad
    above = torch.tensor(point + np.array([0, 0, grasp.up_m])).float()
    for _ in range(_IK_STEPS):
        tool = kinematics.forward(joints)
        target = above + (offset_m - grasp.across_m) * tool.rotation[:, :, 0]
        shift = (target - tool.position).clamp(-_IK_SHIFT_M, _IK_SHIFT_M)
        joints[:, :5] = kinematics.move(joints, tool, shift, 3 * top_down_turn(tool.rotation, torch.zeros(1)))
    return joints[0], heading(kinematics.forward(joints).rotation.double()).item()
