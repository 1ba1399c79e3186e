"""Start training episodes nearer the goal, as reverse curricula do (Florensa et al., 2017).

From the real start a policy never sees a release succeed, so it never learns one. A start state is constructed, not
demonstrated: inverse kinematics puts the hand at a random point, and the cube is put between its fingers.
"""

import math
from typing import Any

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from stack_cube.assets.arm_model import REST_POSE
from stack_cube.assets.kinematics import Kinematics
from stack_cube.sim import cpu_scene
from stack_cube.task.control import top_down_turn

REAL, REACHING, CARRYING, PLACING = range(4)
NEAR_GOAL = {REACHING: "reaching", CARRYING: "carrying", PLACING: "placing"}

_OPEN_RAD, _AROUND_CUBE_RAD, _SQUEEZE_RAD = (0.4, 0.7), 0.36, -0.1
_HOVER_M, _LIFT_M, _DROP_M = 0.04, 0.05, 0.012
"""The highest starts: the hand above the cube, the cube above the table, and the cube above its goal."""
_HELD_OFFSET_M = 0.0037
"""A held cube's centre is this far from the tool point, towards the fixed finger."""
_IK_STEPS, _IK_SHIFT_M, _CLOSING_STEPS, _MOVED_M = 10, 0.03, 4, 0.004


class StartSampler:
    """Draws `share` of the starts from the constructed kinds, and most from those that still fail."""

    def __init__(self, share: float, seed: int) -> None:
        self._share, self.rng = share, np.random.default_rng(seed)
        self._failure_rates = np.ones(1 + len(NEAR_GOAL))

    def draw(self) -> int:
        weights = 0.15 + self._failure_rates[REACHING:]
        return int(self.rng.choice([REAL, *NEAR_GOAL], p=[1 - self._share, *(self._share * weights / weights.sum())]))

    def record(self, kind: int, success: bool) -> None:
        self._failure_rates[kind] += 0.01 * (1 - success - self._failure_rates[kind])


def construct_start(env: Any, kind: int, rng: np.random.Generator) -> Tensor | None:
    """Turn a CPU env that has just been reset into a start of `kind`, and return its joint targets [6].

    Returns None, and leaves the env in need of a reset, if the hand disturbed a cube or does not hold the red one.
    """
    scene, kinematics = env.cpu_scene, env.agent.kinematics
    before = env.snapshot()
    red, goal = before.red[0].numpy(), before.goal[0].numpy()
    if kind == REACHING:
        height_m = _HOVER_M * rng.random()
        point = red + np.array([*rng.normal(0, 0.001 + 0.2 * height_m, 2), height_m])
    elif kind == CARRYING:
        point = red + rng.random() ** 2 * (goal - red) * (1, 1, 0) + np.array([0, 0, _LIFT_M * rng.random()])
    else:
        point = goal + np.array([*rng.normal(0, 0.003, 2), max(rng.uniform(-_DROP_M / 2, _DROP_M), 0)])
    joints = _reach(kinematics, point, 0.0 if kind == REACHING else _HELD_OFFSET_M, rng.uniform(-1, 1))
    joints[5] = rng.uniform(*_OPEN_RAD) if kind == REACHING else _AROUND_CUBE_RAD
    jaw_axis = kinematics.forward(joints[None]).rotation[0, :, 0]
    yaw = math.atan2(jaw_axis[1], jaw_axis[0]) + (rng.normal(0, 0.05 + 8 * (point - red)[2]) if kind == REACHING else 0)
    red = red if kind == REACHING else point
    targets = joints.clone() if kind == REACHING else torch.tensor([*joints[:5], _SQUEEZE_RAD])
    scene.place(joints.numpy(), red, Rotation.from_euler("z", yaw).as_quat(scalar_first=True))
    env.agent.controller.drive(targets.tolist())
    scene.advance(1 if kind == REACHING else _CLOSING_STEPS, red_floats=True)
    after = cpu_scene.snapshot([scene], targets[None])
    moved_m = max((after.green - before.green).norm(), (after.red - torch.tensor(red)).norm())
    return targets if moved_m < _MOVED_M and bool(after.grasping) == (kind != REACHING) else None


def _reach(kinematics: Kinematics, point: np.ndarray, offset_m: float, roll_rad: float) -> Tensor:
    """The joint angles [6] at which the tool points down, `offset_m` along its jaw axis from `point`."""
    joints = torch.tensor([REST_POSE])
    joints[0, 4] = roll_rad
    for _ in range(_IK_STEPS):
        tool = kinematics.forward(joints)
        target = torch.tensor(point).float() + offset_m * tool.rotation[:, :, 0]
        shift = (target - tool.position).clamp(-_IK_SHIFT_M, _IK_SHIFT_M)
        joints[:, :5] = kinematics.move(joints, tool, shift, 3 * top_down_turn(tool.rotation, torch.zeros(1)))
    return joints[0]
