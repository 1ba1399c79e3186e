"""An attempt in which a network chooses the motion, within the limits that keep the arm safe."""

import torch
from torch import Tensor
from torch.nn import functional

from stack_cube.assets.chain import HAND, Chain, heading
from stack_cube.models.rig.exploring_policy import ExploringPolicy
from stack_cube.models.rig.motion_policy import MotionPolicy
from stack_cube.models.rig.servoing import SQUEEZE_RAD, Memory, Move, ToolPositions, flat_norm, turned
from stack_cube.models.rig.supervisor import ACT, DONE, HOME, RETREAT, Checks, Rule, Supervisor
from stack_cube.models.rig.triangulation import Estimate
from stack_cube.task.control import GRIPPER_RAD, SHIFT_M
from stack_cube.task.rig import Rig, RigObjects
from stack_cube.task.rules import OPEN_RAD, GraspOffsets

_TURN_RAD, _PITCH_RAD, _GRIP_RAD = 0.07, 0.06, (-0.12, 1.3)
_LARGEST_LAG_M, _LARGEST_LAG_RAD = 0.016, 0.1
"""The plan goes no further from a hand that does not follow, which keeps any force at a few newtons."""
_TRY_STEPS, _SURE_STEPS, _RETREAT_M, _EASING_STEPS = 200, 5, 0.06, 4
_WATCHING_STEPS, _RETRY_TURN_RAD = 24, 0.04
"""A tower that was set down on its edge can take a second to fall."""
_STIFF_M, _JAW_ERROR_RAD = 0.009, 0.06
_STALL_STEPS, _STALLED_M, _RECENCY = 40, 0.002, 0.07
"""An empty hand that has stayed within a few millimetres for about two seconds has stalled."""
_SURE, _STILL_SURE = 0.9, 0.7


class LearnedMotion(Supervisor):
    """The `policy` acts until it judges the task done, stalls, or has tried for ten seconds. The hand then backs away,
    and the attempt is done if the objects still lie as they should. Otherwise the policy tries again."""

    def __init__(self, rig: Rig, chain: Chain, objects: RigObjects, policy: MotionPolicy) -> None:
        super().__init__(rig, chain, objects)
        self.policy, self._objects = policy, objects
        grasp = GraspOffsets.of(objects.object)
        self._released_rad = OPEN_RAD + grasp.release_rad
        self._grip_rad = _GRIP_RAD[0] - grasp.squeeze_rad, _GRIP_RAD[1]

    def pending(self, memory: Memory) -> Tensor:
        """[B, 6]: how much further the joints will move by the commands that are on their way (a Smith predictor)."""
        lag = self.servoing.command_lag
        return memory.plans[:, 0] - (memory.plans[:, lag - 1] + memory.plans[:, lag]) / 2

    def holds(self, memory: Memory) -> Tensor:
        """Whether the jaw has been told to close, and has stopped on something."""
        jaw, told = memory.angles[:, 0, 5], memory.plans[:, : self.servoing.command_lag + 2, 5].amax(1)
        return (told < jaw - 0.045) & ((jaw - memory.angles[:, 2, 5]).abs() < 0.012)

    def sense(self, memory: Memory, arm: ToolPositions) -> dict[str, Tensor]:
        """The policy's inputs: `sensed` for all, and `objects` for judging them without the hand.

        An `ExploringPolicy` also gets `aligned`: the same in axes that are turned by `bearing`, so that x points from
        the object to its goal.
        """
        holds, angles, plan = self.holds(memory)[:, None].float(), memory.angles, memory.plans[:, 0]
        pending = self.pending(memory)
        ahead = (pending[:, :5, None] * self.servoing.chain.jacobian(arm.frames)[:, :5]).sum(1)
        place, goal = memory.places[:, 0] + holds * (arm.measured - arm.seen), memory.places[:, 1]
        to_object, to_goal = place - arm.measured, goal - place
        coming = to_object - (1 - holds) * ahead, to_goal - holds * ahead
        facing = heading(arm.frames[:, HAND])[:, None]
        objects = torch.cat([_squashed(to_goal), to_goal, place], 1)
        parts = (
            *map(_squashed, (to_object, *coming)),
            _squashed(turned(coming[0], facing)),
            turned(to_goal, facing),
            turned(memory.yaw, self._objects.object.symmetry * facing),
            *(to_object, ahead, arm.lag, arm.measured - arm.seen, arm.measured, facing.cos(), facing.sin()),
            *(plan[:, 1:4].sum(1, keepdim=True), plan[:, 4:], pending[:, 4:], holds),
            *(angles[:, 0, 5:], angles[:, 0, 5:] - angles[:, 2, 5:], memory.command[:, 5:] - angles[:, 0, 5:]),
        )
        inputs = {"sensed": torch.cat([objects, *parts], 1), "objects": objects}
        if not isinstance(self.policy, ExploringPolicy):
            return inputs
        bearing, symmetry = torch.atan2(to_goal[:, 1:2], to_goal[:, :1]), self._objects.object.symmetry
        fingertips = self.servoing.chain.fingertips(arm.frames) - (arm.planned + coming[0])[:, None]
        ways = to_object, coming[0], ahead, arm.lag, arm.measured - arm.seen, arm.measured
        distance_m, askew = flat_norm(to_goal)[:, None], facing - bearing
        aligned = (
            *(_squashed(distance_m), distance_m, _squashed(to_goal[:, 2:])),
            *(torch.cat([turned(way, bearing), way[:, 2:]], 1) for way in ways),
            *(_squashed(turned(fingertips[:, finger], bearing)) for finger in range(2)),
            *(askew.cos(), askew.sin(), (2 * askew).cos(), (2 * askew).sin(), _squashed(turned(coming[0], facing))),
            *(turned(memory.yaw, symmetry * angle) for angle in (facing, bearing)),
            *(plan[:, 4:], pending[:, 4:], angles[:, 0, 5:], holds),
        )
        return inputs | {"aligned": torch.cat(aligned, 1), "bearing": bearing}

    def move_by(self, memory: Memory, arm: ToolPositions, actions: Tensor) -> Move:
        """The move for actions [B, 5] of the `top_down` control mode."""
        plan, jaw, actions = memory.plans[:, 0], memory.angles[:, 0, 5], actions.clamp(-1.0, 1.0)
        shift = _yielding(SHIFT_M * actions[:, :3], arm.lag, _LARGEST_LAG_M)
        shift = ((arm.planned + shift).clamp(self.lower_m, self.upper_m) - arm.planned).clamp(-SHIFT_M, SHIFT_M)
        roll_lag = memory.plans[:, self.servoing.command_lag, 4] - memory.angles[:, 0, 4]
        turn = _yielding(_TURN_RAD * actions[:, 3], roll_lag, _LARGEST_LAG_RAD)
        grip = (plan[:, 5] + GRIPPER_RAD["top_down"] * actions[:, 4]).clamp(*self._grip_rad)
        # The jaw closes quickly until it nears the object. From then on its command leads it by a little, to stay cool.
        squeezing = jaw - SQUEEZE_RAD
        least_grip = torch.where(self.holds(memory), squeezing, squeezing.clamp(max=self.servoing.holding_rad + 0.04))
        return Move(shift, turn, torch.full_like(turn, _PITCH_RAD), torch.zeros_like(plan), grip, least_grip)

    def _trimmed(self, memory: Memory, arm: ToolPositions) -> Memory:
        """Servos that are far stiffer than the rig says hold the hand too high, which the policy would take for a
        contact. Once that shows, an integral term removes it, while the hand is too high to be touching anything."""
        is_free = arm.measured[:, 2] > self._clear_m
        is_stiff = (arm.lag[:, 2] < -_STIFF_M) | (memory.integral_term[:, 2] < -0.003)
        integral_term = memory.integral_term + 0.2 * (is_free & is_stiff)[:, None] * arm.lag.clamp(-0.01, 0.01)
        return memory._replace(integral_term=integral_term.clamp(-0.02, 0.02))

    def _carries(self, memory: Memory) -> Tensor:
        return self.holds(memory)

    def _decide(
        self, memory: Memory, arm: ToolPositions, estimate: Estimate, checks: Checks
    ) -> tuple[Memory, Move, list[Rule]]:
        phase, clock, up = memory.phase, memory.clock, self.axes[2]
        memory = self._trimmed(memory, arm)._replace(lately_m=memory.lately_m.lerp(arm.measured, _RECENCY))
        inputs, holds = self.sense(memory, arm), self.holds(memory)
        succeeds, lasts = self.policy.judge(inputs).sigmoid().unbind(1)
        seems_done = (phase == ACT) & (succeeds > _SURE) | (phase == RETREAT) & (lasts > _STILL_SURE)
        memory = memory._replace(streak=(memory.streak + 1) * seems_done)
        learned = self.move_by(memory, arm, self.policy.distribution(inputs).mode().tanh())

        # The fixed finger eases off the object before it rises.
        away = functional.normalize((self.servoing.chain.fingertips(arm.frames)[:, 0] - memory.places[:, 0]) * (1 - up))
        height_m = (memory.places[:, 0, 2:] + _RETREAT_M).clamp(self._clear_m, self._look_m + 0.02)
        rising = (height_m - arm.planned[:, 2:]).clamp(min=0.0) * up
        retreat = arm.planned + torch.where(clock[:, None] < _EASING_STEPS, 0.002 * away + 0.0005 * up, rising)
        goal, grip = self._goal(memory, arm, checks, {RETREAT: retreat}), memory.plans[:, 0, 5]
        grip = torch.where((phase < ACT) | (phase == RETREAT) & holds, self._open_rad, grip)
        # An object can also slip into place from a shut jaw. The task is done only once the hand is open.
        lets_go = (phase == RETREAT) & seems_done & (arm.measured[:, 2] > self._clear_m - 0.015)
        grip = torch.where(lets_go, grip.clamp(min=self._released_rad + 2 * _JAW_ERROR_RAD), grip)
        is_open = memory.angles[:, 0, 5] > self._released_rad + _JAW_ERROR_RAD
        # A policy can hover undecided between two grasps, so the next try begins with the wrist turned.
        retries = (phase == RETREAT) & (clock > 14) & ~seems_done
        turn = retries * _RETRY_TURN_RAD * torch.where(memory.plans[:, 0, 4] > 1.5, 0.0, 1.0)
        scripted = self._move_to(memory, arm, goal, turn, grip)
        scripted = scripted._replace(least_grip=learned.least_grip)
        move = Move(*(_where(phase == ACT, *both) for both in zip(learned, scripted, strict=True)))

        is_sure, backs_away = memory.streak >= _SURE_STEPS, self.policy.backs_away > 0.5
        backed_away = (goal[:, 2] - arm.measured[:, 2] < 0.014) & (clock > _WATCHING_STEPS) | (clock > 40)
        is_lost = ~checks.in_view[:, 0] & ~holds & (arm.measured[:, 2] > memory.places[:, 0, 2] + 0.03)
        is_still = ((arm.measured - memory.lately_m).norm(dim=1) < _STALLED_M) & (clock > _STALL_STEPS)
        has_stalled = is_still & ((arm.measured - arm.seen_before).norm(dim=1) < _STALLED_M / 2) & ~holds & ~seems_done
        has_both = checks.in_view.all(1) & checks.identified.all(1) & checks.can_see
        return (
            memory,
            move,
            [
                *self._search_rules(memory, estimate, checks, ACT),
                (ACT, is_sure & backs_away | has_stalled | (clock > _TRY_STEPS), RETREAT),
                (ACT, is_sure & ~backs_away & (checks.goal_confirmed | holds & checks.in_view[:, 0]), DONE),
                (ACT, is_lost & (clock > 30) | ~checks.can_see | ~checks.identified.all(1), RETREAT),
                (RETREAT, backed_away & (~has_both | (clock > 60)), HOME),
                (RETREAT, backed_away & has_both & ~seems_done & (clock > _WATCHING_STEPS + 6), ACT),
                (RETREAT, backed_away & is_sure & is_open & checks.goal_confirmed, DONE),
            ],
        )


def _yielding(steps: Tensor, lags: Tensor, largest: float) -> Tensor:
    """No step adds to a lag that is already at the `largest`."""
    return steps.clamp((-largest - lags).clamp(max=0.0), (largest - lags).clamp(min=0.0))


def _squashed(lengths_m: Tensor) -> Tensor:
    """Millimetres count most when they are few."""
    return torch.asinh(lengths_m / 0.006)


def _where(condition: Tensor, first: Tensor, second: Tensor) -> Tensor:
    return torch.where(condition.view(-1, *[1] * (first.dim() - 1)), first, second)
