"""Lift the red cube, and hold it."""

import torch
from torch import Tensor

from stack_cube.assets.kinematics import Tool
from stack_cube.env import StackCubeEnv
from stack_cube.models.expert import SQUEEZE_RAD, Expert
from stack_cube.task.rules import GRASPING, RED

LIFT_M = 0.04


class LiftExpert(Expert):
    def plan(self, tool: Tool, state: Tensor, truth: Tensor) -> Tensor:
        rise = truth.new_tensor([0, 0, 0, 0, SQUEEZE_RAD]).repeat(len(truth), 1)
        rise[:, 2] = LIFT_M + 0.03 - truth[:, RED][:, 2]
        return torch.where(truth[:, GRASPING, None] > 0, rise, self.fetch(tool, state, truth))


class LiftCubeEnv(StackCubeEnv):
    """It succeeds with the red cube in the hand, 4 cm above the table. The green cube is only in the way."""

    expert = LiftExpert

    def evaluate(self) -> dict[str, Tensor]:
        return {"success": self.latest.grasping & (self.latest.lift >= LIFT_M)}

    def reward_terms(self) -> dict[str, Tensor]:
        scene = self.latest
        return {
            "reach": 0.2 * (1 - torch.tanh(15 * (scene.red - scene.tool.position).norm(dim=1))),
            "grasp": 0.2 * scene.grasping,
            "lift": 0.6 * scene.grasping * (scene.lift / LIFT_M).clamp(0, 1),
        }
