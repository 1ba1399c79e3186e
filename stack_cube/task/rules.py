"""The rules of the task, in batched tensors and with no simulator, so that every way of stepping it shares them."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from stack_cube.assets.kinematics import Kinematics, Tool

PHYSICS_HZ, CONTROL_HZ = 100, 20
CUBE_M = 0.03
CONFIRM_STEPS = CONTROL_HZ
"""A tower counts if it still stands after this many steps with the arm held still."""
OPEN_RAD = 0.6
SPAWN_GAP_M = 0.05

_SPAWN_CENTRE_M, _SPAWN_HALF_WIDTH_M = (0.235, 0.0), 0.06
_SPAWN_DRAWS = 48
_HEIGHT_TOLERANCE_M, _STILL_M_S = 0.003, 0.1
_GRASP_N, TOUCH_N = 0.3, 1e-3

STATE_PARTS = {
    "joint_angles": 6,
    "joint_speeds": 6,
    "joint_targets": 6,
    "tool_position": 3,
    "tool_x_axis": 3,
    "tool_z_axis": 3,
    "tool_lag": 3,
}
STATE_SIZE, TRUTH_SIZE = sum(STATE_PARTS.values()), 17
JOINT_ANGLES, TARGETS, TOOL, LAG = slice(0, 6), slice(12, 18), slice(18, 21), slice(27, 30)
"""Parts of `state`."""
OFFSETS, RED, GREEN, RED_YAW, GRASPING, RISE = slice(0, 8), slice(8, 11), slice(11, 14), 14, 15, 16
"""Parts of `truth`."""


def spawn_cubes(sides_m: Tensor, generator: torch.Generator, gap_m: float = SPAWN_GAP_M) -> Tensor:
    """[B, 2, 7]: the position and the wxyz quaternion of the red cube and the green one, for their sides [B, 2]."""
    count, device = len(sides_m), sides_m.device
    draws = (2 * torch.rand(count, _SPAWN_DRAWS, 2, 2, generator=generator, device=device) - 1) * _SPAWN_HALF_WIDTH_M
    # The first draw with a wide enough gap. Over half of all draws have one.
    first = ((draws[:, :, 0] - draws[:, :, 1]).norm(dim=2) >= gap_m).byte().argmax(1)
    places = draws[torch.arange(count, device=device), first] + sides_m.new_tensor(_SPAWN_CENTRE_M)
    half_yaws = torch.rand(count, 1, generator=generator, device=device) * sides_m.new_tensor([math.pi, 0])
    zeros = torch.zeros_like(sides_m)
    return torch.cat([places, torch.stack([sides_m / 2, half_yaws.cos(), zeros, zeros, half_yaws.sin()], 2)], 2)


def is_grasp(finger_forces: Tensor) -> Tensor:
    """Whether the fingers' forces [B, 2, 3] on a cube are both firm, and against each other."""
    opposed = (finger_forces[:, 0] * finger_forces[:, 1]).sum(1) < 0
    return (finger_forces.norm(dim=2) > _GRASP_N).all(1) & opposed


@dataclass(frozen=True)
class Snapshot:
    """B scenes at one instant."""

    kinematics: Kinematics
    joints: Tensor
    speeds: Tensor
    targets: Tensor
    red_pose: Tensor
    """[B, 7]: position and wxyz quaternion."""
    red_velocity: Tensor
    green: Tensor
    finger_forces: Tensor
    """[B, 2, 3], on the red cube."""
    cube_force: Tensor
    """[B, 3], between the cubes."""
    sides: Tensor
    """[B, 2], of the red cube and the green one."""

    @property
    def rise(self) -> Tensor:
        """How much higher red's centre is than green's in a tower."""
        return self.sides.mean(1)

    @property
    def lift(self) -> Tensor:
        """The height of the red cube's bottom above the table."""
        return self.red[:, 2] - self.sides[:, 0] / 2

    @cached_property
    def goal(self) -> Tensor:
        return torch.column_stack([self.green[:, :2], self.green[:, 2] + self.rise])

    @property
    def red(self) -> Tensor:
        return self.red_pose[:, :3]

    @cached_property
    def tool(self) -> Tool:
        return self.kinematics.forward(self.joints)

    @cached_property
    def lag(self) -> Tensor:
        """The tool's tracking error: its commanded position less its real one."""
        return self.kinematics.forward(self.targets).position - self.tool.position

    @cached_property
    def grasping(self) -> Tensor:
        return is_grasp(self.finger_forces)

    @cached_property
    def stacked(self) -> Tensor:
        """Red's centre is one cube higher than green's, and the two touch."""
        at_height = (self.red[:, 2] - self.goal[:, 2]).abs() <= _HEIGHT_TOLERANCE_M
        return at_height & (self.cube_force.norm(dim=1) > TOUCH_N)

    @cached_property
    def success(self) -> Tensor:
        return self.stacked & (self.red_velocity.norm(dim=1) < _STILL_M_S) & (self.joints[:, 5] >= OPEN_RAD)

    def state(self) -> Tensor:
        """What a real arm knows of itself: angles, speeds, targets, the tool's pose, and how far it lags its target."""
        axes = self.tool.rotation[:, :, 0], self.tool.rotation[:, :, 2]
        return torch.cat([self.joints, self.speeds, self.targets, self.tool.position, *axes, self.lag], 1)

    def truth(self) -> Tensor:
        """What only a teacher or a critic may see.

        It begins with what the policy should work out from its images: both cubes' offsets from the tool, squashed so
        that millimetres count most when they are near, and the red cube's yaw against the tool's.
        """
        w, x, y, z = self.red_pose[:, 3:].unbind(1)
        # The cube's x and y axes from above, as complex numbers. Their fourth powers agree whichever face is up.
        first = torch.complex(1 - 2 * (y * y + z * z), 2 * (x * y + w * z))
        second = torch.complex(2 * (x * y - w * z), 1 - 2 * (x * x + z * z))
        yaw = (first**4 + second**4).angle() / 4
        turn = 4 * (yaw - torch.atan2(self.tool.rotation[:, 1, 0], self.tool.rotation[:, 0, 0]))
        offsets = [torch.asinh((point - self.tool.position) / 0.01) for point in (self.red, self.goal)]
        return torch.column_stack(
            [*offsets, turn.cos(), turn.sin(), self.red, self.green, yaw, self.grasping, self.rise]
        )
