"""What all tasks share, in batched tensors and with no simulator: the start, and what is known of a scene."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from stack_cube.assets.arm_model import REST_POSE
from stack_cube.assets.chain import heading
from stack_cube.assets.kinematics import Kinematics, Tool
from stack_cube.assets.object_model import CUBE_M as CUBE_M
from stack_cube.assets.object_model import ObjectModel

PHYSICS_HZ, CONTROL_HZ = 100, 20
CONFIRM_STEPS = CONTROL_HZ
"""A success counts if it still holds after this many steps with the arm held still."""
OPEN_RAD, _WIDE_OPEN_RAD = 0.6, 1.2
SPAWN_GAP_M, WIDEST_SPAWN_GAP_M = 0.05, 0.155
"""The second is nearly the diagonal of the square in which objects start."""

SPAWN_CENTRE_M, _SPAWN_HALF_WIDTH_M = (0.235, 0.0), 0.06
_SPAWN_DRAWS, _WIDE_SPAWN_DRAWS = 48, 4096
_HEIGHT_TOLERANCE_M, _STILL_M_S = 0.003, 0.1
_GRASP_N, TOUCH_N = 0.3, 1e-3
_JAW_LEVER_M, _LOWEST_GRASP_M = 0.078, 0.0145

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
OFFSETS, OBJECT_POSITION, TARGET_POSITION = slice(0, 8), slice(8, 11), slice(11, 14)
OBJECT_YAW, GRASPING, RISE = 14, 15, 16
"""Parts of `truth`."""
RED, GREEN, RED_YAW = OBJECT_POSITION, TARGET_POSITION, OBJECT_YAW
"""The same in stacking's words, as the experts of `StackCubeEnv`'s subclasses use them."""


def spawn_cubes(
    sides_m: Tensor, generator: torch.Generator, gap_m: float = SPAWN_GAP_M, turn_target: bool = False
) -> Tensor:
    """[B, 2, 7]: the position and the wxyz quaternion of the object and the target, for their thicknesses [B, 2]."""
    count, device = len(sides_m), sides_m.device
    tries = _SPAWN_DRAWS if gap_m < 0.095 else _WIDE_SPAWN_DRAWS
    draws = (2 * torch.rand(count, tries, 2, 2, generator=generator, device=device) - 1) * _SPAWN_HALF_WIDTH_M
    # The first draw with a wide enough gap. If there is none, the widest, stretched to that gap.
    gaps_m, first = (draws[:, :, 0] - draws[:, :, 1]).norm(dim=2).clamp(max=gap_m).max(1)
    places = (
        draws[torch.arange(count, device=device), first]
        * (torch.full_like(gaps_m, gap_m) / gaps_m).nan_to_num(1)[:, None, None]
    )
    half_yaws = torch.rand(count, 1 + turn_target, generator=generator, device=device)
    half_yaws = half_yaws * sides_m.new_tensor([math.pi, math.pi * turn_target])
    zeros, places = torch.zeros_like(sides_m), places + sides_m.new_tensor(SPAWN_CENTRE_M)
    return torch.cat([places, torch.stack([sides_m / 2, half_yaws.cos(), zeros, zeros, half_yaws.sin()], 2)], 2)


class GraspOffsets(NamedTuple):
    """How the grasp of an object differs from that of the 3 cm cube."""

    jaw_rad: float
    """The jaw is open this much further."""
    across_m: float
    """The object's origin is this much further from the fixed finger."""
    up_m: float
    """The tool is this much higher than the origin, so that the fingertips clear the table."""

    @property
    def release_rad(self) -> float:
        """To let go, the jaw opens this much further. It is never less than for the cube."""
        return max(self.jaw_rad, 0.0)

    @property
    def squeeze_rad(self) -> float:
        """To hold it, the gripper's target is this much lower. Only an object under 18 mm wide needs that."""
        return min(max(-self.jaw_rad - 0.15, 0.0), 0.07)

    @classmethod
    def of(cls, model: ObjectModel) -> "GraspOffsets":
        wider_m = model.width_m - CUBE_M
        return cls(wider_m / _JAW_LEVER_M, wider_m / 2, max(_LOWEST_GRASP_M - model.height_m / 2, 0.0))


def is_grasp(finger_forces: Tensor) -> Tensor:
    """Whether the fingers' forces [B, 2, 3] on an object are both firm, and against each other."""
    opposed = (finger_forces[:, 0] * finger_forces[:, 1]).sum(1) < 0
    return (finger_forces.norm(dim=2) > _GRASP_N).all(1) & opposed


def grasp_yaw(quaternions: Tensor, symmetry: int) -> Tensor:
    """The direction of one of the equivalent grasps of objects whose wxyz `quaternions` are [B, 4]."""
    w, x, y, z = quaternions.unbind(1)
    # Their x and y axes from above, as complex numbers. If one has rolled onto its side, an axis is still level.
    first = torch.complex(1 - 2 * (y * y + z * z), 2 * (x * y + w * z))
    second = torch.complex(2 * (x * y - w * z), 1 - 2 * (x * x + z * z))
    return (first**symmetry + (-1) ** (symmetry // 2) * second**symmetry).angle() / symmetry


@dataclass(frozen=True)
class Snapshot:
    """B scenes at one instant."""

    kinematics: Kinematics
    object_model: ObjectModel
    joints: Tensor
    speeds: Tensor
    targets: Tensor
    """[B, 6]: the angles that the joints are driven to."""
    object_pose: Tensor
    """[B, 7]: position and wxyz quaternion."""
    object_velocity: Tensor
    target_position: Tensor
    finger_forces: Tensor
    """[B, 2, 3], on the object."""
    target_finger_forces: Tensor
    support_force: Tensor
    """[B, 3], of the target on the object."""
    table_force: Tensor
    """[B, 3], of the table on the object."""
    thicknesses: Tensor
    """[B, 2]: the object's and the target's `thickness_m`, which `--randomize` varies."""

    @property
    def object_position(self) -> Tensor:
        return self.object_pose[:, :3]

    @property
    def rise(self) -> Tensor:
        """How much higher the object's origin is than the target's, when it rests on that."""
        return self.thicknesses.mean(1)

    @property
    def lift(self) -> Tensor:
        """The height of the object's bottom above the table."""
        return self.object_position[:, 2] - self.thicknesses[:, 0] / 2

    @cached_property
    def goal(self) -> Tensor:
        """Where the object's origin is when it rests on the middle of the target."""
        return torch.column_stack([self.target_position[:, :2], self.target_position[:, 2] + self.rise])

    @cached_property
    def off_centre(self) -> Tensor:
        """The horizontal distance between the object and the target."""
        return (self.object_position - self.target_position)[:, :2].norm(dim=1)

    @property
    def tool_distance(self) -> Tensor:
        """The distance from the middle of the grasp to the object."""
        return (self.object_position - self.tool.position).norm(dim=1)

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
        """The object touches the target, and is at its goal's height."""
        at_height = (self.object_position[:, 2] - self.goal[:, 2]).abs() <= _HEIGHT_TOLERANCE_M
        return at_height & (self.support_force.norm(dim=1) > TOUCH_N)

    @cached_property
    def released(self) -> Tensor:
        """The gripper is open, and the object is still."""
        is_open = self.joints[:, 5] >= OPEN_RAD + GraspOffsets.of(self.object_model).release_rad
        return (self.object_velocity.norm(dim=1) < _STILL_M_S) & is_open

    @property
    def hand_is_clear(self) -> Tensor:
        """No finger touches the object or the target."""
        return (self.finger_forces.norm(dim=2) + self.target_finger_forces.norm(dim=2) <= TOUCH_N).all(1)

    def hands_off(self) -> "Snapshot":
        """The same objects, with the hand open and the arm back at rest."""
        joints = self.joints.new_tensor([*REST_POSE[:5], _WIDE_OPEN_RAD]).expand_as(self.joints)
        forces = dict.fromkeys(("finger_forces", "target_finger_forces"), torch.zeros_like(self.finger_forces))
        return replace(self, joints=joints, targets=joints, speeds=torch.zeros_like(joints), **forces)  # type: ignore[arg-type]

    # The same in stacking's words, as subclasses of `StackCubeEnv` use them.
    red = object_position
    green = property(lambda self: self.target_position)
    success = property(lambda self: self.stacked & self.released)

    def state(self) -> Tensor:
        """What a real arm knows of itself: angles, speeds, targets, the tool's pose, and how far it lags its target."""
        axes = self.tool.rotation[:, :, 0], self.tool.rotation[:, :, 2]
        return torch.cat([self.joints, self.speeds, self.targets, self.tool.position, *axes, self.lag], 1)

    def truth(self) -> Tensor:
        """What only a teacher or a critic may see.

        It begins with what the policy should work out from its images: the offsets of the object and of its goal from
        the tool, squashed so that millimetres count most when they are near, and the object's yaw against the tool's.
        """
        yaw = self._object_yaw()
        turn = self.object_model.symmetry * (yaw - heading(self.tool.rotation))
        offsets = [torch.asinh((point - self.tool.position) / 0.01) for point in (self.object_position, self.goal)]
        positions = self.object_position, self.target_position
        return torch.column_stack([*offsets, turn.cos(), turn.sin(), *positions, yaw, self.grasping, self.rise])

    def _object_yaw(self) -> Tensor:
        """The direction of one of its equivalent grasps. A round object can be grasped as the tool stands."""
        if not (order := self.object_model.symmetry):
            return heading(self.tool.rotation)
        return grasp_yaw(self.object_pose[:, 3:], order)
