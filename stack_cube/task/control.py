"""The three control modes: from actions in [-1, 1] to the joints' next targets."""

import torch
from torch import Tensor
from torch.nn import functional

from stack_cube.assets.arm_model import JOINTS
from stack_cube.assets.kinematics import Kinematics
from stack_cube.config import ControlMode

SHIFT_M, TURN_RAD, JOINT_RAD = 0.005, 0.1, 0.05
GRIPPER_RAD = {"top_down": 0.2, "pd_ee_delta_pose": 0.4, "pd_joint_delta_pos": 0.2}
"""The change that an action of 1 makes."""

_SHIFTS = dict.fromkeys(("x", "y", "z"), SHIFT_M)
_ARM_ACTIONS = {
    "top_down": _SHIFTS | {"yaw": TURN_RAD},
    "pd_ee_delta_pose": _SHIFTS | dict.fromkeys(("turn_x", "turn_y", "turn_z"), TURN_RAD),
    "pd_joint_delta_pos": dict.fromkeys(JOINTS[:5], JOINT_RAD),
}
ACTIONS = {mode: arm | {"gripper": GRIPPER_RAD[mode]} for mode, arm in _ARM_ACTIONS.items()}
"""Each mode's actions in order, with the step that an action of 1 makes. Shifts and turns are in the world's axes."""
ACTION_SIZES = {mode: len(actions) for mode, actions in ACTIONS.items()}

_MAX_TARGET_ERROR_RAD = (0.3, 0.3, 0.3, 0.3, 0.3, 0.45)
"""A target stays this near to its joint, so that it cannot run away while the arm is blocked."""
MAX_TARGET_ERROR_M = 0.01
"""The same for the tool's target. The joints' limit alone would let it sink 7 cm into the table."""


def next_targets(kinematics: Kinematics, mode: ControlMode, targets: Tensor, joints: Tensor, actions: Tensor) -> Tensor:
    """Add the actions to the targets [B, 6], not to the measured `joints`, so that the gripper keeps squeezing."""
    actions = actions.detach().clamp(-1, 1)
    if mode == "pd_joint_delta_pos":
        arm = targets[:, :5] + JOINT_RAD * actions[:, :5]
    else:
        tool = kinematics.forward(targets)
        turn = top_down_turn(tool.rotation, actions[:, 3]) if mode == "top_down" else TURN_RAD * actions[:, 3:6]
        lag = tool.position - kinematics.forward(joints).position
        shift = (lag + SHIFT_M * actions[:, :3]).clamp(-MAX_TARGET_ERROR_M, MAX_TARGET_ERROR_M) - lag
        arm = kinematics.move(targets, tool, shift.clamp(-SHIFT_M, SHIFT_M), turn)
    wanted = torch.cat([arm, targets[:, 5:] + GRIPPER_RAD[mode] * actions[:, -1:]], 1)
    max_error = targets.new_tensor(_MAX_TARGET_ERROR_RAD)
    return wanted.clamp(joints - max_error, joints + max_error).clamp(kinematics.lower, kinematics.upper)


def top_down_turn(rotation: Tensor, yaw_action: Tensor) -> Tensor:
    """The rotation vector [B, 3] that brings the tool nearer to pointing down, and turns it about its own axis."""
    upright = torch.stack([rotation[:, 1, 2], -rotation[:, 0, 2]], 1)
    upright = upright / (upright.norm(dim=1, keepdim=True) / TURN_RAD).clamp(min=1)
    return functional.pad(upright, (0, 1)) + TURN_RAD * yaw_action[:, None] * rotation[:, :, 2]
