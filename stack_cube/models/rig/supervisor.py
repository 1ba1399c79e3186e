"""The scripted part of every attempt: unfold, look for the objects, hand over to a motion, and back away."""

import abc
from typing import NamedTuple

import torch
from torch import Tensor, nn

from stack_cube.assets.arm_model import REST_POSE
from stack_cube.assets.chain import Chain, register_constants
from stack_cube.models.rig.servoing import Memory, Move, Servoing, ToolPositions, at_most, flat_norm
from stack_cube.models.rig.triangulation import Estimate
from stack_cube.task.rig import Rig, RigObjects
from stack_cube.task.rules import SPAWN_CENTRE_M

PHASES = ("start", "home", "look", "hover", "descend", "close", "carry", "lower", "release", "act", "retreat", "done")
START, HOME, LOOK, HOVER, DESCEND, CLOSE, CARRY, LOWER, RELEASE, ACT, RETREAT, DONE = range(len(PHASES))
"""The planner has those from `hover` to `release`, and a learned policy has `act` in their place."""

BLOCKED_M = 0.008
# Each phase's largest step sideways and vertically.
_STEPS_MM = ((0, 0), (0, 4), (7, 5), (6, 5), (2, 3), (1, 1), (5, 4), (1.5, 1.5), (1, 1), (0, 0), (2, 4), (0, 0))
_HOMING_RAD, _PITCH_RAD = 0.04, 0.035
_LOOK_M, _ABOVE_M = 0.105, 0.045
"""The tool's least height while the wrist camera looks, and its least height above the objects."""

Rule = tuple[int, Tensor, int]
"""A phase, a condition [B], and the phase that then follows. A later rule overrides an earlier one."""


class Checks(NamedTuple):
    """What a `Tracker` has made sure of. The first three are [B, 2], for the object and the target."""

    located: Tensor
    identified: Tensor
    in_view: Tensor
    can_see: Tensor
    """Whether both cameras show something."""
    goal_confirmed: Tensor


class Supervisor(nn.Module, abc.ABC):
    rest: Tensor
    steps_m: Tensor
    lower_m: Tensor
    upper_m: Tensor
    middle_m: Tensor
    axes: Tensor
    unfolding_m = 0.095
    """The height to which the hand rises before it reaches out over a desk that it has not seen."""

    def __init__(self, rig: Rig, chain: Chain, objects: RigObjects) -> None:
        super().__init__()
        self.servoing = Servoing(rig, chain, objects)
        self._open_rad, self._clear_m = self.servoing.holding_rad + 0.33, objects.tallest_m + _ABOVE_M
        self._look_m = max(_LOOK_M, self._clear_m)
        lowest, highest = rig.joints.roll_range_rad
        register_constants(
            self,
            rest=(*REST_POSE[:4], min(max(REST_POSE[4], lowest), highest), self._open_rad),
            steps_m=[(across / 1000, up / 1000) for across, up in _STEPS_MM],
            lower_m=rig.limits.lower_m,
            upper_m=rig.limits.upper_m,
            middle_m=(*SPAWN_CENTRE_M, 0.0),
            axes=torch.eye(3).tolist(),
        )

    def forward(self, memory: Memory, estimate: Estimate, checks: Checks) -> Memory:
        """The next memory, whose `command` goes to the servos."""
        # Until an object is identified, each estimate may be of another thing, so the filter must not average them.
        memory = memory._replace(variances=torch.where(checks.identified, memory.variances, 1.0))
        arm = self.servoing.locate(memory)
        memory = self.servoing.filter(memory, estimate, arm, self._carries(memory))
        memory, move, rules = self._decide(memory, arm, estimate, checks)
        phase = memory.phase
        for source, condition, following in rules:
            phase = torch.where((memory.phase == source) & condition, float(following), phase)
        clock = torch.where(phase == memory.phase, memory.clock + 1, 0.0)
        return self.servoing.follow(memory, arm, move)._replace(phase=phase, clock=clock)

    @abc.abstractmethod
    def _carries(self, memory: Memory) -> Tensor:
        """Whether the object moves with the hand."""

    @abc.abstractmethod
    def _decide(
        self, memory: Memory, arm: ToolPositions, estimate: Estimate, checks: Checks
    ) -> tuple[Memory, Move, list[Rule]]: ...

    def _goal(self, memory: Memory, arm: ToolPositions, checks: Checks, goals: dict[int, Tensor]) -> Tensor:
        """Where the tool should go: to this phase's of `goals`, or to where the search takes it."""
        up, phase, looks_at_target = self.axes[2], memory.phase[:, None], checks.identified[:, :1]
        place = torch.where(looks_at_target, memory.places[:, 1], memory.places[:, 0])
        # What the fixed camera has not seen may be hidden from it, so the wrist's looks at the whole desk.
        is_located = looks_at_target & checks.located[:, 1:] | ~looks_at_target & checks.located[:, :1]
        searching = {
            HOME: arm.planned + (self.unfolding_m - arm.planned[:, 2:]).clamp(min=0.0) * up,
            LOOK: torch.where(is_located, place, self.middle_m) * (1 - up) + self._look_m * up,
        }
        goal = arm.planned
        for which, place in (searching | goals).items():
            goal = torch.where(phase == which, place, goal)
        return torch.where(phase <= HOME, goal, goal.clamp(self.lower_m, self.upper_m))

    def _move_to(self, memory: Memory, arm: ToolPositions, goal: Tensor, turn: Tensor, grip: Tensor) -> Move:
        phase, plan, left = memory.phase, memory.plans[:, 0], goal - arm.planned
        across_m, vertical_m = self.steps_m[phase.long()].unbind(1)
        # Rise clear of the objects before going sideways.
        depth_m = goal[:, 2] - arm.measured[:, 2]
        across_m = across_m * torch.where(among(phase, HOVER, CARRY), (1 - (depth_m - 0.012) / 0.008).clamp(0, 1), 1.0)
        # Clamp the divisor, since ONNX's optimiser would take a tiny added constant for zero.
        across = left[:, :2] * (across_m / flat_norm(left).clamp(min=1e-6)).clamp(max=0.5)[:, None]
        rise = (0.6 * left[:, 2]).clamp(-vertical_m * (arm.lag[:, 2] > -BLOCKED_M), vertical_m)
        # A hand that starts near the table rises first.
        homing = at_most(self.rest - plan, _HOMING_RAD) * (1 - left[:, 2:] / 0.04).clamp(0.25, 1.0)
        steers = (phase > HOME) & (phase < DONE)
        shift, grip = torch.cat([across, rise[:, None]], 1), plan[:, 5] + (grip - plan[:, 5]).clamp(-0.05, 0.05)
        return Move(shift, steers * turn, steers * _PITCH_RAD, (phase == HOME)[:, None] * homing, grip, grip - 1)

    def _search_rules(self, memory: Memory, estimate: Estimate, checks: Checks, found: int) -> list[Rule]:
        """They lead to the phase `found` once the objects are known."""
        at_rest = (self.rest - memory.plans[:, self.servoing.command_lag]).abs().amax(1) < 0.05
        identified, has_both = checks.identified.all(1), checks.in_view.all(1) & checks.can_see
        return [
            (START, memory.clock >= 0, HOME),
            (HOME, at_rest & checks.can_see & ~identified, LOOK),
            (HOME, at_rest & identified & has_both & (estimate.confidence.amin(1) > 0.5), found),
            (LOOK, identified, found),
            (LOOK, ~checks.can_see | (memory.clock > 120), HOME),
        ]


def among(phase: Tensor, *phases: int) -> Tensor:
    return torch.stack([phase == which for which in phases]).any(0)
