"""The baseline: a scripted state machine that stacks two cubes by visual servoing."""

import math

import torch
from torch import Tensor

from stack_cube.assets.arm_model import TOOL_IN_GRIPPER_M
from stack_cube.assets.chain import HAND, Chain, heading, register_constants
from stack_cube.models.rig.servoing import SQUEEZE_RAD, Memory, Move, ToolPositions, flat_norm
from stack_cube.models.rig.supervisor import (
    BLOCKED_M,
    CARRY,
    CLOSE,
    DESCEND,
    DONE,
    HOME,
    HOVER,
    LOWER,
    RELEASE,
    RETREAT,
    Checks,
    Rule,
    Supervisor,
    among,
)
from stack_cube.models.rig.triangulation import Estimate
from stack_cube.task.rig import Rig, RigObjects

_TURN_RAD = 0.06
_HOVER_M, _GRASP_M, _CARRY_M, _PRESS_M, _RETREAT_M = 0.048, 0.003, 0.016, 0.005, 0.06
"""The tool's height above the red cube's centre or, while that is held, the cube's above or below its goal."""
_FIXED_FACE_M, _CLEARANCE_M = -0.0079, 0.008
"""The fixed finger's inner face in the hand's frame, and the room left beside the cube."""
_INTEGRAL_GAIN, _LARGEST_INTEGRAL_M = 0.13, 0.015


class Planner(Supervisor):
    """It calls the object red, and the target green."""

    quarters: Tensor
    unfolding_m = 0.07

    def __init__(self, rig: Rig, chain: Chain, objects: RigObjects) -> None:
        super().__init__(rig, chain, objects)
        self._side_m, self._eye_m = rig.cubes.side_m, rig.cameras.base.eye_m
        self._wrist_camera_rad = math.atan2(rig.cameras.wrist.eye_m[1], rig.cameras.wrist.eye_m[0])
        # A grasp leaves the roll some room, since it turns with the pan while the cube is carried.
        lowest, highest = rig.joints.roll_range_rad
        self._grasp_rolls_rad = max(-2.3, lowest + 0.3), min(2.3, highest - 0.3)
        register_constants(self, quarters=[turn * math.pi / 2 for turn in (-2, -1, 0, 1, 2)])

    def _carries(self, memory: Memory) -> Tensor:
        return among(memory.phase, CARRY, LOWER)

    def _decide(
        self, memory: Memory, arm: ToolPositions, estimate: Estimate, checks: Checks
    ) -> tuple[Memory, Move, list[Rule]]:
        phase, turn = memory.phase, self._turn(memory, arm)
        goal = self._goal(memory, arm, checks, self._goals(memory, arm, turn))
        move = self._move_to(memory, arm, goal, (0.5 * turn).clamp(-_TURN_RAD, _TURN_RAD), self._grip(memory))
        # The integral term removes the sag that the model misses. It is frozen where a contact would wind it up.
        free = torch.stack([among(phase, HOVER, DESCEND, CARRY, LOWER)] * 2 + [among(phase, HOVER, CARRY)], 1)
        integral_term = memory.integral_term + _INTEGRAL_GAIN * free * arm.lag.clamp(-0.005, 0.005)
        memory = memory._replace(integral_term=integral_term.clamp(-_LARGEST_INTEGRAL_M, _LARGEST_INTEGRAL_M))
        rules = self._search_rules(memory, estimate, checks, HOVER) + self._rules(memory, arm, goal, turn, checks)
        return memory, move, rules

    def _turn(self, memory: Memory, arm: ToolPositions) -> Tensor:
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

    def _goals(self, memory: Memory, arm: ToolPositions, turn: Tensor) -> dict[int, Tensor]:
        """Where the tool should go in each phase."""
        (red, seat), clock = memory.places.unbind(1), memory.clock[:, None]
        angle, up = heading(arm.frames[:, HAND]) + turn, self.axes[2]
        jaw_axis = torch.stack([angle.cos(), angle.sin(), torch.zeros_like(angle)], 1)
        around = red - (_FIXED_FACE_M + _CLEARANCE_M + self._side_m / 2 - TOOL_IN_GRIPPER_M[0]) * jaw_axis
        placing = seat + arm.seen - red
        # Each descent is down a funnel: it waits while the hand is off to one side.
        hand_off_m, cube_off_m = flat_norm(around - arm.measured)[:, None], flat_norm(placing - arm.measured)[:, None]
        return {
            HOVER: around + _HOVER_M * up,
            DESCEND: around + (_GRASP_M + (5 * (hand_off_m - 0.006)).clamp(0.0, _HOVER_M)) * up,
            CLOSE: arm.planned + (clock < 5) * 0.001 * jaw_axis,
            CARRY: placing + _CARRY_M * up,
            LOWER: placing + ((3 * (cube_off_m - 0.005)).clamp(0.0, _CARRY_M) - _PRESS_M) * up,
            RELEASE: arm.planned + (clock < 3) * 0.001 * up - (clock >= 5) * 0.001 * jaw_axis,
            RETREAT: arm.planned + (red[:, 2:] + _RETREAT_M - arm.planned[:, 2:]).clamp(min=0.0) * up,
        }

    def _grip(self, memory: Memory) -> Tensor:
        """The gripper's command only ever leads the jaw by a little, so that the servo stays cool."""
        jaw = memory.angles[:, 0, 5]
        squeezing = jaw - SQUEEZE_RAD
        closing = squeezing.clamp(max=self.servoing.holding_rad + 0.07)
        wanted = torch.where(memory.phase == CLOSE, closing, self._open_rad)
        return torch.where(self._carries(memory), squeezing, wanted)

    def _rules(self, memory: Memory, arm: ToolPositions, goal: Tensor, turn: Tensor, checks: Checks) -> list[Rule]:
        clock, jaw = memory.clock, memory.angles[:, 0, 5]
        apart, left = memory.places[:, 0] - memory.places[:, 1], goal - arm.measured
        off_m, planned_m = flat_norm(left), (goal - arm.planned)[:, 2].abs()
        blocked, empty = arm.lag[:, 2] < -BLOCKED_M, jaw < self.servoing.holding_rad - 0.2
        jaw_stopped = (clock > 7 + self.servoing.command_lag) & ((jaw - memory.angles[:, 3, 5]).abs() < 0.005)
        stacked = (flat_norm(apart) < 0.7 * self._side_m) & (apart[:, 2].abs() < 0.45 * self._side_m)
        is_down = (off_m < 0.006) & (planned_m < 0.0015) & (left[:, 2] > -0.004)
        is_seated = (off_m < 0.006) & (planned_m < 0.0015) & (apart[:, 2] < 0.001)
        stalled = (off_m < 0.006) & (clock > 14) & (arm.seen_before[:, 2] - arm.measured[:, 2] < 0.0004)
        backed_away = (left[:, 2] < 0.008) & (clock > 8) | (clock > 40)
        identified, has_both = checks.identified.all(1), checks.in_view.all(1) & checks.can_see
        return [
            (HOVER, (off_m < 0.004) & (left[:, 2].abs() < 0.006) & (turn.abs() < 0.08) | (clock > 110), DESCEND),
            (HOVER, stacked & (clock > 5), RETREAT),
            (HOVER, ~checks.in_view[:, 0] & (clock > 30) | ~checks.can_see | ~identified, HOME),
            (DESCEND, is_down | blocked & (clock > 20) | (clock > 60), CLOSE),
            (CLOSE, jaw_stopped | (clock > 40), CARRY),
            (CLOSE, empty | jaw_stopped & (jaw > self.servoing.holding_rad + 0.24), RETREAT),
            (CARRY, (off_m < 0.003) & (left[:, 2].abs() < 0.005) | (clock > 90), LOWER),
            (CARRY, empty, RETREAT),
            (LOWER, is_seated | stalled | blocked | (clock > 40), RELEASE),
            (RELEASE, clock > 6 + self.servoing.command_lag, RETREAT),
            *((touching, ~checks.can_see, RETREAT) for touching in (DESCEND, CLOSE, CARRY, LOWER)),
            (RETREAT, backed_away & (~has_both | (clock > 60)), HOME),
            (RETREAT, backed_away & has_both & ~stacked, HOVER),
            (RETREAT, backed_away & stacked & checks.goal_confirmed, DONE),
        ]
