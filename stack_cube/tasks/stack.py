"""Stack the object on the target."""

from typing import ClassVar

from torch import Tensor

from common.errors import UserError
from stack_cube.models.expert import Expert
from stack_cube.task.base import TASKS, Task, nearness
from stack_cube.task.control import MAX_TARGET_ERROR_M
from stack_cube.task.progress_reward import ProgressReward
from stack_cube.task.rules import CUBE_M, OPEN_RAD, GraspOffsets, Snapshot
from stack_cube.task.start_states import carrying, placing, reaching

_SHUT_RAD, _WIDE_RAD = -0.2, OPEN_RAD + 0.2
_EASING_RAD = 0.1


@TASKS.register("stack")
class Stack(Task):
    sentence = "Stack the {object} on the {target}."
    expert = Expert
    start_states: ClassVar = {"reaching": reaching, "carrying": carrying, "placing": placing}
    shaping = ProgressReward

    def check_objects(self) -> None:
        super().check_objects()
        if self.target.is_hollow:
            raise UserError("the target is a container, so nothing can be stacked on it; add --task place")

    def success(self, state: Snapshot) -> Tensor:
        return state.stacked & state.released

    def lasting_success(self, state: Snapshot) -> Tensor:
        return state.stacked

    def measures(self, state: Snapshot) -> dict[str, Tensor]:
        scale = state.thicknesses[:, 1] / self.target.thickness_m
        centred = state.off_centre < scale * self.target.support_radius_m
        return {"off_centre_m": state.off_centre, "strict_success": centred & state.hand_is_clear}

    def reward_terms(self, state: Snapshot) -> dict[str, Tensor]:
        return {"staged": staged, "original": original}[self.settings.reward](state, self.success(state))


def staged(state: Snapshot, success: Tensor) -> dict[str, Tensor]:
    """Each stage has a higher reward than the one before, and letting go a higher one than holding on."""
    resting = state.stacked & (state.off_centre < CUBE_M / 2) & ~success
    held, to_goal_m = state.grasping & ~resting & ~success, (state.goal - state.object_position).norm(dim=1)
    # Measure opening by the gripper's target: the jaw stays put until the squeeze is undone, and can be prised open.
    shut_rad = _SHUT_RAD + GraspOffsets.of(state.object_model).release_rad
    opening = ((state.targets[:, 5] - shut_rad) / (_WIDE_RAD - _SHUT_RAD)).clamp(0, 1)
    # Penalise pressing down: such a hand falls on the tower as it opens, so the policy would never learn to open it.
    gentleness = (1 + state.lag[:, 2] / MAX_TARGET_ERROR_M).clamp(0, 1)
    # Penalise any squeeze at once, or the policy keeps closing the jaw again before it is wide enough to succeed.
    easing = (1 + (state.targets[:, 5] - state.joints[:, 5]) / _EASING_RAD).clamp(0, 1)
    terms = {
        "reach": ~(held | resting | success) * nearness(state.tool_distance, 15),
        "carry": held * (2 + (state.lift / CUBE_M).clamp(0, 1) + 2 * nearness(to_goal_m, 15)),
        "release": resting * (5 + gentleness + 1.5 * opening + 2.4 * easing),
        "success": 10.0 * success,
    }
    return {name: term / 10 for name, term in terms.items()}


def original(state: Snapshot, success: Tensor) -> dict[str, Tensor]:
    """The original's reward. Letting go first lowers it, which is why the original forced the gripper open."""
    grasp, lift_m = state.grasping.float(), state.lift
    lift = grasp * nearness((lift_m - lift_m.clamp(0.03, 0.05)).abs(), 20)
    align = 0.2 + 0.8 * grasp * (lift_m > 0.03) * nearness(state.off_centre, 5)
    terms = {
        "reach": (1 - grasp) * (lift_m < CUBE_M / 3) * nearness(state.tool_distance, 5),
        "grasp": 1.5 * grasp,
        "lift": 4 * lift * align,
        "place": 4 * grasp * (state.off_centre < 0.02) * nearness((state.object_position - state.goal)[:, 2].abs(), 10),
    }
    return {name: term * ~success / 15 for name, term in terms.items()} | {"success": success.float()}
