"""Between a motion and the servos: where the arm and the objects are now, and the commands that move the tool.

All of it is a function of tensors with its memory passed in and out, so that it runs for a batch and exports to ONNX.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from stack_cube.assets.chain import Chain, register_constants, solve_3x3
from stack_cube.models.rig import packing
from stack_cube.models.rig.triangulation import Estimate
from stack_cube.task.rig import Rig, RigObjects
from stack_cube.task.rules import CONTROL_HZ

SQUEEZE_RAD = 0.06
"""How far the gripper's command leads a jaw that holds something: 0.5 to 1.1 N·m, where its limit is 1.5."""
_FINGER_M, _GAP_AT_ZERO_M = 0.077, 0.0158
_HISTORY, _SERVO_LAG_S = 9, 0.05


class Memory(NamedTuple):
    """All zeros at the start of an attempt."""

    phase: Tensor
    clock: Tensor
    """The steps spent in this phase."""
    streak: Tensor
    """The steps for which the task has seemed done."""
    angles: Tensor
    """The latest reported angles, newest first."""
    plans: Tensor
    """The latest angles that the joints should reach, before any compensation."""
    command: Tensor
    integral_term: Tensor
    """The integral of the tool's tracking error."""
    places: Tensor
    """The Kalman filter's state: the object's origin and its goal, then their variances and the object's yaw."""
    variances: Tensor
    yaw: Tensor
    lately_m: Tensor
    """A running mean of the tool's position."""

    @classmethod
    def unpack(cls, packed: Tensor) -> "Memory":
        return cls(*packing.unpack(packed, _SHAPES))

    def pack(self) -> Tensor:
        return packing.pack(self, self.phase.shape)


_SHAPES = ((), (), (), (_HISTORY, 6), (_HISTORY, 6), (6,), (3,), (2, 3), (2,), (2,), (3,))
MEMORY_SIZE = packing.packed_size(_SHAPES)


class ToolPositions(NamedTuple):
    """The tool's planned, measured and past positions, each [B, 3]."""

    frames: Tensor
    """The links' frames, as planned."""
    planned: Tensor
    measured: Tensor
    lag: Tensor
    """From the measured tool to where it should be by now."""
    seen: Tensor
    """The tool when the images were taken."""
    seen_before: Tensor


class Move(NamedTuple):
    """One step of the plan."""

    shift: Tensor
    """[B, 3], of the tool."""
    turn: Tensor
    """[B], of the wrist's roll."""
    pitch: Tensor
    """[B]: how far the hand may turn towards pointing down."""
    joints: Tensor
    """[B, 6]: a change that is added to those which the rest calls for."""
    grip: Tensor
    """[B]: the gripper's next plan."""
    least_grip: Tensor
    """[B]: the gripper's command stays above this, whatever the plan."""


class Servoing(nn.Module):
    lower_rad: Tensor
    upper_rad: Tensor
    identity: Tensor
    couplings: Tensor

    def __init__(self, rig: Rig, chain: Chain, objects: RigObjects) -> None:
        super().__init__()
        self.chain, self._gain = chain, rig.joints.gain_nm_per_rad
        self.image_lag = round(rig.delays.image_s * CONTROL_HZ)
        self.command_lag = round((rig.delays.command_s + _SERVO_LAG_S) * CONTROL_HZ)
        self.holding_rad = (objects.object.width_m - _GAP_AT_ZERO_M) / _FINGER_M
        self._largest_step_rad = math.radians(rig.limits.speed_deg_s) / CONTROL_HZ
        lower_rad, upper_rad = chain.lower.tolist(), chain.upper.tolist()
        lowest, highest = rig.joints.roll_range_rad
        lower_rad[4], upper_rad[4] = max(lower_rad[4], lowest), min(upper_rad[4], highest)
        register_constants(
            self,
            lower_rad=lower_rad,
            upper_rad=upper_rad,
            identity=torch.eye(6).tolist(),
            # Three ways to move the tool that keep the hand's heading and pitch.
            couplings=((1, 0, 0, 0, 1, 0), (0, 1, 0, -1, 0, 0), (0, 0, 1, -1, 0, 0)),
        )

    def remember(self, memory: Memory, angles: Tensor) -> Memory:
        """Add this step's reported angles. The first step takes the arm to have stood still at them."""
        first, now = (memory.phase == 0)[:, None, None], angles[:, None]
        return memory._replace(
            angles=torch.where(first, now, torch.cat([now, memory.angles[:, :-1]], 1)),
            plans=torch.where(first, now, memory.plans),
            command=torch.where(first[:, 0], angles, memory.command),
            variances=torch.where(first[:, 0], 1.0, memory.variances),
        )

    def angles_when_seen(self, memory: Memory) -> Tensor:
        return memory.angles[:, self.image_lag]

    def locate(self, memory: Memory) -> ToolPositions:
        plans, angles, lag = memory.plans, memory.angles, self.image_lag
        poses = plans[:, 0], angles[:, 0], plans[:, self.command_lag], angles[:, lag], angles[:, lag + 1]
        frames = self.chain(torch.cat(poses))
        planned, measured, due, seen, before = self.chain.tool(frames).chunk(5)
        return ToolPositions(frames[: len(plans)], planned, measured, due - measured, seen, before)

    def filter(self, memory: Memory, estimate: Estimate, arm: ToolPositions, carries: Tensor) -> Memory:
        """A Kalman filter. Calibration errors make an object seem to drift while the arm moves."""
        motion = arm.seen - arm.seen_before
        carried = carries[:, None, None] * self.identity[0, :2, None] * motion[:, None]
        variances = memory.variances + 0.0006**2 + 0.3**2 * motion.square().sum(1, keepdim=True)
        gains = variances / (variances + estimate.errors_m.square()) * (estimate.confidence > 0.3)
        places = torch.lerp(memory.places + carried, estimate.places, gains[..., None])
        yaw = memory.yaw + 0.25 * (estimate.yaw - memory.yaw) * estimate.yaw.norm(dim=1, keepdim=True).clamp(max=1.0)
        return memory._replace(places=places, variances=variances * (1 - gains), yaw=yaw)

    def follow(self, memory: Memory, arm: ToolPositions, move: Move) -> Memory:
        """The memory with the next plan and command. The command feeds gravity forward, and adds the integral term."""
        plan = memory.plans[:, 0]
        # The hand points down, and leans outwards where the wrist could not reach or bend far enough.
        lean = 3.5 * (arm.planned[:, 2] - 0.06 + (flat_norm(arm.planned) - 0.26).clamp(min=0.0)).clamp(0.0, 0.2)
        pitch = (math.pi / 2 - lean - plan[:, 1:4].sum(1)).clamp(-move.pitch, move.pitch)
        wrist = pitch[:, None] * self.identity[3] + move.turn[:, None] * self.identity[4]
        jacobian = self.chain.jacobian(arm.frames)
        shift = move.shift - (wrist[..., None] * jacobian).sum(1)
        change, correction = self._inverse(jacobian, torch.stack([shift, memory.integral_term], 1)).unbind(1)
        change = at_most(change + wrist + move.joints, 0.9 * self._largest_step_rad)
        following = torch.cat([(plan + change)[:, :5], move.grip[:, None]], 1)
        following = following.clamp(self.lower_rad.minimum(plan), self.upper_rad.maximum(plan))
        wanted = following + correction + self.chain.holding_torques(arm.frames) / self._gain
        wanted = torch.cat([wanted[:, :5], wanted[:, 5:].maximum(move.least_grip[:, None])], 1)
        step = (wanted - memory.command).clamp(-self._largest_step_rad, self._largest_step_rad)
        plans = torch.cat([following[:, None], memory.plans[:, :-1]], 1)
        return memory._replace(plans=plans, command=memory.command + step)

    def _inverse(self, jacobian: Tensor, shifts: Tensor) -> Tensor:
        """Joint changes [B, K, 6] for the tool's shifts [B, K, 3], by damped least squares."""
        moves = 10 * self.couplings @ jacobian
        normal = moves @ moves.mT + 0.1**2 * self.identity[:3, :3]
        return solve_3x3(normal[:, None], 10 * shifts @ moves.mT) @ self.couplings


def flat_norm(vectors: Tensor) -> Tensor:
    return vectors[:, :2].norm(dim=1)


def turned(vectors: Tensor, angles: Tensor) -> Tensor:
    """The x and y of `vectors` in axes that are turned by `angles` [B, 1]."""
    x, y, cosine, sine = vectors[:, :1], vectors[:, 1:2], angles.cos(), angles.sin()
    return torch.cat([x * cosine + y * sine, y * cosine - x * sine], 1)


def at_most(changes: Tensor, largest: float) -> Tensor:
    return changes / (changes.abs().amax(1, keepdim=True) / largest).clamp(min=1.0)
