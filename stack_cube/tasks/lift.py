"""Lift the object, and hold it."""

import torch
from torch import Tensor

from stack_cube.assets.kinematics import Tool
from stack_cube.models.expert import SQUEEZE_RAD, Expert
from stack_cube.task.base import TASKS, Task, nearness
from stack_cube.task.rules import GRASPING, OBJECT_POSITION, Snapshot

LIFT_M = 0.04


class LiftExpert(Expert):
    def plan(self, tool: Tool, state: Tensor, truth: Tensor) -> Tensor:
        rise = truth.new_tensor([0, 0, 0, 0, SQUEEZE_RAD]).repeat(len(truth), 1)
        rise[:, 2] = LIFT_M + 0.015 + self.object.height_m / 2 - truth[:, OBJECT_POSITION][:, 2]
        return torch.where(truth[:, GRASPING, None] > 0, rise, self.fetch(tool, state, truth))


@TASKS.register("lift")
class Lift(Task):
    """It succeeds with the object in the hand, 4 cm above the table. The target is only in the way."""

    needs_target = False
    sentence = "Lift the {object}."
    expert = LiftExpert

    def success(self, state: Snapshot) -> Tensor:
        return state.grasping & (state.lift >= LIFT_M)

    def reward_terms(self, state: Snapshot) -> dict[str, Tensor]:
        return {
            "reach": 0.2 * nearness(state.tool_distance, 15),
            "grasp": 0.2 * state.grasping,
            "lift": 0.6 * state.grasping * (state.lift / LIFT_M).clamp(0, 1),
        }
