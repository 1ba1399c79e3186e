"""A scripted expert. It has no memory, so it can label any state that a student gets into."""

import math

import torch
from torch import Tensor

from common.envs.base import Observation
from stack_cube.assets.chain import heading
from stack_cube.assets.kinematics import Kinematics, Tool
from stack_cube.config import ControlMode
from stack_cube.task.base import Task
from stack_cube.task.control import GRIPPER_RAD, JOINT_RAD, SHIFT_M, TURN_RAD, top_down_turn
from stack_cube.task.rules import (
    GRASPING,
    JOINT_ANGLES,
    OBJECT_POSITION,
    OBJECT_YAW,
    RISE,
    TARGET_POSITION,
    TARGETS,
    GraspOffsets,
)

_APPROACH_RAD, SQUEEZE_RAD, RELEASE_RAD = 0.48, -0.1, 0.9
_HOVER_M = 0.021
"""The tool is this far above what it passes over, so that the fingertips clear it."""
_CLOSING_M, _EASING_M, _BLOCKED_RAD = 0.002, 0.002, 0.2
_CARRY_M = 0.009
"""The gap between the object and the target on the way."""
_PASSING_M = 0.0156
"""The same, sideways, while the object is lower than its goal."""


class Expert:
    """Sets the object on the target, from `state` and `truth`. Another task's expert overrides `plan`."""

    caution_m = 0.0
    """More room for the fingers and for what they carry, which a student needs if its estimates are that far off."""

    def __init__(self, kinematics: Kinematics, mode: ControlMode, task: Task | None = None) -> None:
        """`task` has the shapes of the object and the target. Default: the two cubes."""
        self._kinematics, self._mode = kinematics, mode
        self.object, self.target = (task or Task).object, (task or Task).target
        self._grasp = GraspOffsets.of(self.object)

    def __call__(self, obs: Observation) -> Tensor:
        state, truth = obs["state"], obs["truth"]
        targets = state[:, TARGETS]
        # Control the commanded tool pose: the measured one lags, and would overshoot.
        tool = self._kinematics.forward(targets)
        plan = self.plan(tool, state, truth)
        across = plan[:, :2] / plan[:, :2].abs().amax(1, keepdim=True).clamp(min=SHIFT_M)
        shift = torch.column_stack([across, (plan[:, 2] / SHIFT_M).clamp(-1, 1)])
        yaw = (plan[:, 3] / TURN_RAD).clamp(-1, 1)
        jaw = plan[:, 4] - self._grasp.squeeze_rad * (plan[:, 4] < 0)
        grip = ((jaw - targets[:, 5]) / GRIPPER_RAD[self._mode]).clamp(-1, 1)
        if self._mode == "top_down":
            return torch.column_stack([shift, yaw, grip])
        turn = top_down_turn(tool.rotation, yaw)
        if self._mode == "pd_ee_delta_pose":
            return torch.column_stack([shift, (turn / TURN_RAD).clamp(-1, 1), grip])
        change = self._kinematics.move(targets, tool, SHIFT_M * shift, turn) - targets[:, :5]
        return torch.column_stack([change / change.abs().amax(1, keepdim=True).clamp(min=JOINT_RAD), grip])

    def plan(self, tool: Tool, state: Tensor, truth: Tensor) -> Tensor:
        """[B, 5]: the shift in metres and the turn that are left for `tool`, and the gripper's target."""
        position, target = truth[:, OBJECT_POSITION], truth[:, TARGET_POSITION]
        lag = tool.position - self._kinematics.forward(state[:, JOINT_ANGLES]).position
        height = position[:, 2] - target[:, 2] - truth[:, RISE]
        # Hysteresis: once the gripper is opening, keep opening even if the object slips a little.
        tolerance_m = torch.where(self.is_opening(state), 0.013, 0.007 + self.caution_m)
        placed = (height.abs() < 0.0015 + self.caution_m) & ((position - target)[:, :2].norm(dim=1) < tolerance_m)
        held = (truth[:, GRASPING] > 0)[:, None]
        apart_m = self.object.radius_m + self.target.radius_m + _PASSING_M
        carry = _carry(position, lag, target, height, apart_m, self.caution_m)
        plan = torch.where(held, carry, self.fetch(tool, state, truth))
        return torch.where(placed[:, None], self.release(state), plan)

    def is_opening(self, state: Tensor) -> Tensor:
        """Whether the gripper's target is wider than it is for holding the object."""
        return state[:, TARGETS][:, 5] > 0.1 + self._grasp.release_rad

    def release(self, state: Tensor) -> Tensor:
        """The plan for letting go."""
        return state.new_tensor([0, 0, 0, 0, RELEASE_RAD + self._grasp.release_rad])

    def fetch(self, tool: Tool, state: Tensor, truth: Tensor) -> Tensor:
        """The plan for grasping the object: the hand comes down a funnel to it, and then closes."""
        position, grasp, half_height_m = (
            truth[:, OBJECT_POSITION],
            self._grasp,
            self.object.height_m / 2,
        )
        to_target, roll = truth[:, TARGET_POSITION] - position, state[:, TARGETS][:, 4]
        turn = _best_turn(heading(tool.rotation), roll, truth[:, OBJECT_YAW], self.object.symmetry or 4, to_target)
        # A little towards the fixed finger, which has less room than the open jaw.
        across = (
            position[:, :2] - (0.002 + self.caution_m + grasp.across_m) * tool.rotation[:, :2, 0] - tool.position[:, :2]
        )
        misalignment_m = (across.norm(dim=1) - 0.004).clamp(min=0) + 0.03 * (turn.abs() - 0.15).clamp(min=0)
        hover_m = max(self.object.height_m, self.target.height_m) - half_height_m + _HOVER_M + 2 * self.caution_m
        above_m = tool.position[:, 2] - position[:, 2]
        around = (misalignment_m < 0.004 + self.caution_m) & (above_m < grasp.up_m + 0.008)
        down = grasp.up_m + 0.001 + ~around * (6 * misalignment_m).clamp(max=hover_m) - above_m
        if self.object.is_mesh:
            # The jaw slides a cube over to the fixed finger, but tips other shapes or wedges them against the table.
            # So that finger comes nearer as the jaw closes, and the hand eases upwards if the jaw is blocked.
            across = across + _CLOSING_M * around[:, None] * tool.rotation[:, :2, 0]
            # A real servo's jaw is slow, and always trails its target.
            is_blocked = around & (state[:, JOINT_ANGLES][:, 5] - state[:, TARGETS][:, 5] > _BLOCKED_RAD)
            is_blocked = is_blocked & (not self.caution_m)
            down = torch.where(is_blocked, _EASING_M, down)
        # Below the object's top, a long move sideways would knock it away.
        room_m = 0.003 + 2 * (above_m - half_height_m - 0.009).clamp(min=0)
        grip = torch.where(around, SQUEEZE_RAD, _APPROACH_RAD + grasp.jaw_rad)
        return torch.column_stack([_at_most(0.7 * across, room_m), down, 0.7 * turn, grip])


def _best_turn(jaw_yaw: Tensor, roll: Tensor, yaw: Tensor, symmetry: int, to_target: Tensor) -> Tensor:
    """The smallest turn that squares the fingers with the object, unless it would bring one down on the target."""
    period = 2 * math.pi / symmetry
    nearest = (yaw - jaw_yaw + period / 2) % period - period / 2
    turns = nearest[:, None] + period * nearest.new_tensor([-1, 0, 1])
    bearing = torch.atan2(to_target[:, 1], to_target[:, 0])[:, None] - (jaw_yaw[:, None] + turns)
    distance_m = to_target[:, :2].norm(dim=1, keepdim=True)
    along_m, beside_m = distance_m * bearing.cos(), (distance_m * bearing.sin()).abs()
    # The cost is smooth, so a turn that has begun only gets more attractive. A student that cannot see on which side of
    # a sharp limit it is would hesitate for ever.
    overlap_m = torch.stack([0.034 - beside_m, 0.076 - along_m, 0.06 + along_m]).amin(0).clamp(min=0)
    cost = turns.abs() + 180 * overlap_m + 20 * ((roll[:, None] + turns).abs() > 2.6)
    return turns.gather(1, cost.argmin(1, keepdim=True))[:, 0]


def _carry(position: Tensor, lag: Tensor, target: Tensor, height: Tensor, apart_m: float, caution_m: float) -> Tensor:
    """Plan as `fetch` does, with the object in the hand and `height` above its goal: up, across and down."""
    across, gap_m = (target - position - lag)[:, :2], height + lag[:, 2]
    distance_m = (target - position)[:, :2].norm(dim=1)
    wanted_gap_m = (2 * (distance_m - 0.004 - caution_m)).clamp(-0.002 - caution_m, _CARRY_M + 2 * caution_m)
    room_m = (distance_m - apart_m).clamp(min=0) + 2 * (gap_m + 0.003 + 2 * caution_m * (distance_m < 0.015)).clamp(
        min=0
    )
    rest = across.new_tensor([0, SQUEEZE_RAD]).expand(len(position), 2)
    return torch.column_stack([_at_most(0.7 * across, room_m), wanted_gap_m - gap_m, rest])


def _at_most(vectors: Tensor, lengths: Tensor) -> Tensor:
    return vectors * (lengths / vectors.norm(dim=1).clamp(min=1e-9)).clamp(max=1)[:, None]
