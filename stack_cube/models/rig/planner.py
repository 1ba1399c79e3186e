"""A scripted state machine that stacks by visual servoing, and makes up for the servos' sag and delay.

It is a function of tensors with its memory passed in and out, so that it runs for a batch and exports to ONNX.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from stack_cube.assets.arm_model import REST_POSE, TOOL_IN_GRIPPER_M
from stack_cube.assets.chain import HAND, Chain, heading, register_constants, solve_3x3
from stack_cube.models.rig import packing
from stack_cube.models.rig.triangulation import CubeEstimate
from stack_cube.task.rig import Rig
from stack_cube.task.rules import CONTROL_HZ

PHASES = ("start", "home", "look", "hover", "descend", "close", "carry", "lower", "release", "retreat", "done")
START, HOME, LOOK, HOVER, DESCEND, CLOSE, CARRY, LOWER, RELEASE, RETREAT, DONE = range(len(PHASES))

_HISTORY = 9
_SERVO_LAG_S = 0.05
# Each phase's largest step sideways and vertically.
_STEPS_MM = ((0, 0), (0, 4), (7, 5), (6, 5), (2, 3), (1, 1), (5, 4), (1.5, 1.5), (1, 1), (2, 4), (0, 0))
_HOMING_RAD, _TURN_RAD, _PITCH_RAD = 0.04, 0.06, 0.035
_HOVER_M, _GRASP_M, _CARRY_M, _PRESS_M, _RETREAT_M = 0.048, 0.003, 0.016, 0.005, 0.06
"""The tool's height above the red cube's centre or, while that is held, the cube's above or below its goal."""
_FIXED_FACE_M, _FINGER_M, _GAP_AT_ZERO_M, _CLEARANCE_M = -0.0079, 0.077, 0.0158, 0.008
"""The fixed finger's inner face in the hand's frame, the jaw's length and gap, and the room left beside the cube."""
_LOOK_M = 0.1
"""The tool's height above the table while the wrist camera looks at a cube."""
_SQUEEZE_RAD = 0.06
"""How far the gripper's command leads a jaw that holds a cube: 0.5 to 1.1 N·m, where its limit is 1.5."""
_INTEGRAL_GAIN, _LARGEST_INTEGRAL_M, _BLOCKED_M = 0.13, 0.015, 0.008


class PlannerState(NamedTuple):
    """All zeros at the start of an attempt."""

    phase: Tensor
    clock: Tensor
    """The steps spent in this phase."""
    angles: Tensor
    """The latest reported angles, newest first."""
    plans: Tensor
    """The latest angles that the joints should reach, before any compensation."""
    command: Tensor
    integral_term: Tensor
    """The integral of the tool's tracking error."""
    places: Tensor
    """The Kalman filter's state: the red cube's centre and its goal, then their variances and the red cube's yaw."""
    variances: Tensor
    yaw: Tensor

    @classmethod
    def unpack(cls, packed: Tensor) -> "PlannerState":
        return cls(*packing.unpack(packed, _SHAPES))

    def pack(self) -> Tensor:
        return packing.pack(self, self.phase.shape)


_SHAPES = ((), (), (_HISTORY, 6), (_HISTORY, 6), (6,), (3,), (2, 3), (2,), (2,))
MEMORY_SIZE = packing.packed_size(_SHAPES)


class Checks(NamedTuple):
    """What a `Tracker` has made sure of. The first three are [B, 2], for the two cubes."""

    plausible: Tensor
    identified: Tensor
    in_view: Tensor
    can_see: Tensor
    """Whether both cameras show something."""
    goal_confirmed: Tensor

    @classmethod
    def passed(cls, device: torch.device) -> "Checks":
        """For a desk that is known to hold the two cubes, and nothing like them."""
        both = torch.ones(1, 2, dtype=torch.bool, device=device)
        return cls(both, both, both, both[:, 0], both[:, 0])


class _ToolPositions(NamedTuple):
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


class Planner(nn.Module):
    rest: Tensor
    steps_m: Tensor
    lower_rad: Tensor
    upper_rad: Tensor
    lower_m: Tensor
    upper_m: Tensor
    identity: Tensor
    couplings: Tensor
    quarters: Tensor

    def __init__(self, rig: Rig, chain: Chain) -> None:
        super().__init__()
        self.chain, self._gain, self._side_m = chain, rig.joints.gain_nm_per_rad, rig.cubes.side_m
        self._image_lag = round(rig.delays.image_s * CONTROL_HZ)
        self._command_lag = round((rig.delays.command_s + _SERVO_LAG_S) * CONTROL_HZ)
        self._largest_step_rad = math.radians(rig.limits.speed_deg_s) / CONTROL_HZ
        self._holding_rad = (self._side_m - _GAP_AT_ZERO_M) / _FINGER_M
        self._open_rad = self._holding_rad + 0.33
        self._eye_m = rig.cameras.base.eye_m
        self._wrist_camera_rad = math.atan2(rig.cameras.wrist.eye_m[1], rig.cameras.wrist.eye_m[0])
        lower_rad, upper_rad = chain.lower.tolist(), chain.upper.tolist()
        lowest, highest = rig.joints.roll_range_rad
        lower_rad[4], upper_rad[4] = max(lower_rad[4], lowest), min(upper_rad[4], highest)
        # A grasp leaves the roll some room, since it turns with the pan while the cube is carried.
        self._grasp_rolls_rad = max(-2.3, lowest + 0.3), min(2.3, highest - 0.3)
        register_constants(
            self,
            rest=(*REST_POSE[:4], min(max(REST_POSE[4], lowest), highest), self._open_rad),
            lower_rad=lower_rad,
            upper_rad=upper_rad,
            steps_m=[(across / 1000, up / 1000) for across, up in _STEPS_MM],
            lower_m=rig.limits.lower_m,
            upper_m=rig.limits.upper_m,
            identity=torch.eye(6).tolist(),
            # Three ways to move the tool that keep the hand's heading and pitch.
            couplings=((1, 0, 0, 0, 1, 0), (0, 1, 0, -1, 0, 0), (0, 0, 1, -1, 0, 0)),
            quarters=[turn * math.pi / 2 for turn in (-2, -1, 0, 1, 2)],
        )

    def remember(self, packed: Tensor, angles: Tensor) -> PlannerState:
        """Add this step's reported angles. The first step takes the arm to have stood still at them."""
        memory = PlannerState.unpack(packed)
        first, now = (memory.phase == START)[:, None, None], angles[:, None]
        return memory._replace(
            angles=torch.where(first, now, torch.cat([now, memory.angles[:, :-1]], 1)),
            plans=torch.where(first, now, memory.plans),
            command=torch.where(first[:, 0], angles, memory.command),
            variances=torch.where(first[:, 0], 1.0, memory.variances),
        )

    def angles_when_seen(self, memory: PlannerState) -> Tensor:
        return memory.angles[:, self._image_lag]

    def forward(self, memory: PlannerState, estimate: CubeEstimate, checks: Checks | None = None) -> PlannerState:
        """The next memory, whose `command` goes to the servos."""
        checks = checks or Checks.passed(memory.phase.device)
        # Until a cube is identified, each estimate may be of another thing, so the filter must not average them.
        memory = memory._replace(variances=torch.where(checks.identified, memory.variances, 1.0))
        arm = self._locate(memory)
        memory = self._filter(memory, estimate, arm)
        turn = self._turn(memory, arm)
        goal = self._goal(memory, arm, turn, checks)
        plan, integral_term, command = self._move(memory, arm, goal, turn)
        phase = self._next_phase(memory, arm, goal, turn, estimate, checks)
        clock = torch.where(phase == memory.phase, memory.clock + 1, 0.0)
        plans = torch.cat([plan[:, None], memory.plans[:, :-1]], 1)
        return memory._replace(phase=phase, clock=clock, plans=plans, command=command, integral_term=integral_term)

    def _locate(self, memory: PlannerState) -> _ToolPositions:
        plans, angles, lag = memory.plans, memory.angles, self._image_lag
        poses = plans[:, 0], angles[:, 0], plans[:, self._command_lag], angles[:, lag], angles[:, lag + 1]
        frames = self.chain(torch.cat(poses))
        planned, measured, due, seen, before = self.chain.tool(frames).chunk(5)
        return _ToolPositions(frames[: len(plans)], planned, measured, due - measured, seen, before)

    def _filter(self, memory: PlannerState, estimate: CubeEstimate, arm: _ToolPositions) -> PlannerState:
        """A Kalman filter. Calibration errors make a cube seem to drift while the arm moves."""
        motion = arm.seen - arm.seen_before
        carried = _among(memory.phase, CARRY, LOWER)[:, None, None] * self.identity[0, :2, None] * motion[:, None]
        variances = memory.variances + 0.0006**2 + 0.3**2 * motion.square().sum(1, keepdim=True)
        gains = variances / (variances + estimate.errors_m.square()) * (estimate.confidence > 0.3)
        places = torch.lerp(memory.places + carried, estimate.places, gains[..., None])
        yaw = memory.yaw + 0.25 * (estimate.yaw - memory.yaw) * estimate.yaw.norm(dim=1, keepdim=True).clamp(max=1.0)
        return memory._replace(places=places, variances=variances * (1 - gains), yaw=yaw)

    def _turn(self, memory: PlannerState, arm: _ToolPositions) -> Tensor:
        """The turn that squares the fingers with the red cube, on the best of its sides."""
        red, to_green = memory.places[:, 0], memory.places[:, 1] - memory.places[:, 0]
        now, yaw = heading(arm.frames[:, HAND]), torch.atan2(memory.yaw[:, 1], memory.yaw[:, 0] + 1e-6) / 4
        nearest = (yaw - now) - math.pi / 2 * ((yaw - now) / (math.pi / 2)).round()
        turns = nearest[:, None] + self.quarters
        headings, rolls = now[:, None] + turns, memory.plans[:, 0, 4:5] + turns
        along = (to_green[:, :1] * headings.cos() + to_green[:, 1:2] * headings.sin()).abs()
        beside = (to_green[:, 1:2] * headings.cos() - to_green[:, :1] * headings.sin()).abs()
        overlap_m = torch.minimum(self._side_m + 0.038 - along, self._side_m + 0.006 - beside).clamp(min=0.0)
        # Turned towards the fixed camera, the wrist's would hide the cubes from it, and add no second point of view.
        to_camera = torch.atan2(self._eye_m[1] - red[:, 1:2], self._eye_m[0] - red[:, :1])
        hiding = ((headings + self._wrist_camera_rad - to_camera).cos() - 0.3).clamp(min=0.0)
        beyond = (rolls - rolls.clamp(*self._grasp_rolls_rad)).abs()
        cost = turns.abs() + 200 * overlap_m + 3 * hiding + 0.2 * rolls.abs() + 30 * beyond
        best = turns.gather(1, cost.argmin(1, keepdim=True))[:, 0]
        return torch.where(memory.phase == HOVER, best, nearest * (memory.phase == DESCEND))

    def _goal(self, memory: PlannerState, arm: _ToolPositions, turn: Tensor, checks: Checks) -> Tensor:
        """Where the tool should go in this phase."""
        (red, seat), phase, clock = memory.places.unbind(1), memory.phase[:, None], memory.clock[:, None]
        angle, up = heading(arm.frames[:, HAND]) + turn, self.identity[2, :3]
        jaw_axis = torch.stack([angle.cos(), angle.sin(), torch.zeros_like(angle)], 1)
        around = red - (_FIXED_FACE_M + _CLEARANCE_M + self._side_m / 2 - TOOL_IN_GRIPPER_M[0]) * jaw_axis
        placing = seat + arm.seen - red
        # Each descent is down a funnel: it waits while the hand is off to one side.
        hand_off_m, cube_off_m = _flat_norm(around - arm.measured)[:, None], _flat_norm(placing - arm.measured)[:, None]
        goals = {
            HOME: arm.planned + (0.07 - arm.planned[:, 2:]).clamp(min=0.0) * up,
            LOOK: torch.where(checks.identified[:, :1], seat, red) * (1 - up) + _LOOK_M * up,
            HOVER: around + _HOVER_M * up,
            DESCEND: around + (_GRASP_M + (5 * (hand_off_m - 0.006)).clamp(0.0, _HOVER_M)) * up,
            CLOSE: arm.planned + (clock < 5) * 0.001 * jaw_axis,
            CARRY: placing + _CARRY_M * up,
            LOWER: placing + ((3 * (cube_off_m - 0.005)).clamp(0.0, _CARRY_M) - _PRESS_M) * up,
            RELEASE: arm.planned + (clock < 3) * 0.001 * up - (clock >= 5) * 0.001 * jaw_axis,
            RETREAT: arm.planned + (red[:, 2:] + _RETREAT_M - arm.planned[:, 2:]).clamp(min=0.0) * up,
        }
        goal = arm.planned
        for which, place in goals.items():
            goal = torch.where(phase == which, place, goal)
        return torch.where(phase <= HOME, goal, goal.clamp(self.lower_m, self.upper_m))

    def _move(
        self, memory: PlannerState, arm: _ToolPositions, goal: Tensor, turn: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The next plan, integral term and command."""
        phase, plan, left = memory.phase, memory.plans[:, 0], goal - arm.planned
        across_m, vertical_m = self.steps_m[phase.long()].unbind(1)
        # Rise clear of the cubes before going sideways.
        depth_m = goal[:, 2] - arm.measured[:, 2]
        across_m = across_m * torch.where(
            _among(phase, HOVER, CARRY), (1 - (depth_m - 0.012) / 0.008).clamp(0.0, 1.0), 1.0
        )
        # Clamp the divisor, since ONNX's optimiser would take a tiny added constant for zero.
        across = left[:, :2] * (across_m / _flat_norm(left).clamp(min=1e-6)).clamp(max=0.5)[:, None]
        rise = (0.6 * left[:, 2]).clamp(-vertical_m * (arm.lag[:, 2] > -_BLOCKED_M), vertical_m)

        # The hand points down, and leans outwards where the wrist could not reach or bend far enough.
        lean = 3.5 * (arm.planned[:, 2] - 0.06 + (_flat_norm(arm.planned) - 0.26).clamp(min=0.0)).clamp(0.0, 0.2)
        pitch = (math.pi / 2 - lean - plan[:, 1:4].sum(1)).clamp(-_PITCH_RAD, _PITCH_RAD)
        wrist = (
            pitch[:, None] * self.identity[3] + (0.5 * turn).clamp(-_TURN_RAD, _TURN_RAD)[:, None] * self.identity[4]
        )
        wrist = wrist * ((phase > HOME) & (phase < DONE))[:, None]
        jacobian = self.chain.jacobian(arm.frames)
        shift = torch.cat([across, rise[:, None]], 1) - (wrist[..., None] * jacobian).sum(1)

        # The integral term removes the sag that the model misses. It is frozen where a contact would wind it up.
        free = torch.stack([_among(phase, HOVER, DESCEND, CARRY, LOWER)] * 2 + [_among(phase, HOVER, CARRY)], 1)
        integral_term = (memory.integral_term + _INTEGRAL_GAIN * free * arm.lag.clamp(-0.005, 0.005)).clamp(
            -_LARGEST_INTEGRAL_M, _LARGEST_INTEGRAL_M
        )
        change, correction = self._inverse(jacobian, torch.stack([shift, integral_term], 1)).unbind(1)
        # A hand that starts near the table rises first.
        homing = _at_most(self.rest - plan, _HOMING_RAD) * (1 - left[:, 2:] / 0.04).clamp(0.25, 1.0)
        change = _at_most(change + wrist + (phase == HOME)[:, None] * homing, 0.9 * self._largest_step_rad)
        plan = torch.cat([(plan + change)[:, :5], self._grip(memory)[:, None]], 1)
        plan = plan.clamp(self.lower_rad.minimum(memory.plans[:, 0]), self.upper_rad.maximum(memory.plans[:, 0]))
        wanted = plan + correction + self.chain.holding_torques(arm.frames) / self._gain
        step = (wanted - memory.command).clamp(-self._largest_step_rad, self._largest_step_rad)
        return plan, integral_term, memory.command + step

    def _inverse(self, jacobian: Tensor, shifts: Tensor) -> Tensor:
        """Joint changes [B, K, 6] for the tool's shifts [B, K, 3], by damped least squares."""
        moves = 10 * self.couplings @ jacobian
        normal = moves @ moves.mT + 0.1**2 * self.identity[:3, :3]
        return solve_3x3(normal[:, None], 10 * shifts @ moves.mT) @ self.couplings

    def _grip(self, memory: PlannerState) -> Tensor:
        """The gripper's command only ever leads the jaw by a little, so that the servo stays cool."""
        jaw, plan = memory.angles[:, 0, 5], memory.plans[:, 0, 5]
        squeezing = jaw - _SQUEEZE_RAD
        closing = squeezing.clamp(max=self._holding_rad + 0.07)
        wanted = torch.where(memory.phase == CLOSE, closing, self._open_rad)
        wanted = torch.where(_among(memory.phase, CARRY, LOWER), squeezing, wanted)
        return plan + (wanted - plan).clamp(-0.05, 0.05)

    def _next_phase(
        self,
        memory: PlannerState,
        arm: _ToolPositions,
        goal: Tensor,
        turn: Tensor,
        estimate: CubeEstimate,
        checks: Checks,
    ) -> Tensor:
        phase, clock, jaw = memory.phase, memory.clock, memory.angles[:, 0, 5]
        apart, left = memory.places[:, 0] - memory.places[:, 1], goal - arm.measured
        off_m, planned_m = _flat_norm(left), (goal - arm.planned)[:, 2].abs()
        blocked, empty = arm.lag[:, 2] < -_BLOCKED_M, jaw < self._holding_rad - 0.2
        at_rest = (self.rest - memory.plans[:, self._command_lag]).abs().amax(1) < 0.05
        jaw_stopped = (clock > 7 + self._command_lag) & ((jaw - memory.angles[:, 3, 5]).abs() < 0.005)
        stacked = (_flat_norm(apart) < 0.7 * self._side_m) & (apart[:, 2].abs() < 0.45 * self._side_m)
        is_down = (off_m < 0.006) & (planned_m < 0.0015) & (left[:, 2] > -0.004)
        is_seated = (off_m < 0.006) & (planned_m < 0.0015) & (apart[:, 2] < 0.001)
        stalled = (off_m < 0.006) & (clock > 14) & (arm.seen_before[:, 2] - arm.measured[:, 2] < 0.0004)
        backed_away = (left[:, 2] < 0.008) & (clock > 8) | (clock > 40)
        identified, has_both = checks.identified.all(1), checks.in_view.all(1) & checks.can_see
        # A later rule overrides an earlier one.
        rules = [
            (START, clock >= 0, HOME),
            (HOME, at_rest & checks.plausible.all(1) & checks.can_see & ~identified, LOOK),
            (HOME, at_rest & identified & has_both & (estimate.confidence.amin(1) > 0.5), HOVER),
            (LOOK, identified, HOVER),
            (LOOK, ~checks.can_see | (clock > 120), HOME),
            (HOVER, (off_m < 0.004) & (left[:, 2].abs() < 0.006) & (turn.abs() < 0.08) | (clock > 110), DESCEND),
            (HOVER, stacked & (clock > 5), RETREAT),
            (HOVER, ~checks.in_view[:, 0] & (clock > 30) | ~checks.can_see | ~identified, HOME),
            (DESCEND, is_down | blocked & (clock > 20) | (clock > 60), CLOSE),
            (CLOSE, jaw_stopped | (clock > 40), CARRY),
            (CLOSE, empty | jaw_stopped & (jaw > self._holding_rad + 0.24), RETREAT),
            (CARRY, (off_m < 0.003) & (left[:, 2].abs() < 0.005) | (clock > 90), LOWER),
            (CARRY, empty, RETREAT),
            (LOWER, is_seated | stalled | blocked | (clock > 40), RELEASE),
            (RELEASE, clock > 6 + self._command_lag, RETREAT),
            *((touching, ~checks.can_see, RETREAT) for touching in (DESCEND, CLOSE, CARRY, LOWER)),
            (RETREAT, backed_away & (~has_both | (clock > 60)), HOME),
            (RETREAT, backed_away & has_both & ~stacked, HOVER),
            (RETREAT, backed_away & stacked & checks.goal_confirmed, DONE),
        ]
        following = phase
        for source, condition, target in rules:
            following = torch.where((phase == source) & condition, float(target), following)
        return following


def _among(phase: Tensor, *phases: int) -> Tensor:
    return torch.stack([phase == which for which in phases]).any(0)


def _flat_norm(vectors: Tensor) -> Tensor:
    return vectors[:, :2].norm(dim=1)


def _at_most(changes: Tensor, largest: float) -> Tensor:
    return changes / (changes.abs().amax(1, keepdim=True) / largest).clamp(min=1.0)
