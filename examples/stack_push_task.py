"""A task of your own for the arm: push the cube onto a mark.

From this folder: python -m stack_cube.train --task stack_push_task:push --run-dir runs/push
"""

import dataclasses

import gymnasium
import torch
from torch import Tensor
from torch.nn.functional import normalize

from stack_cube.assets.kinematics import Tool
from stack_cube.assets.object_model import COLOURS, mark
from stack_cube.models.expert import SQUEEZE_RAD, Expert
from stack_cube.task.base import TASKS, Task, nearness
from stack_cube.task.rules import OBJECT_POSITION, TARGET_POSITION, Snapshot


class PushExpert(Expert):
    """Optional: without an expert, train with `--teacher ppo`."""

    def plan(self, tool: Tool, state: Tensor, truth: Tensor) -> Tensor:
        cube, goal = truth[:, OBJECT_POSITION][:, :2], truth[:, TARGET_POSITION][:, :2]
        # The shut fingers meet 17 mm to one side of the middle of a grasp.
        fingers, height_m = tool.position[:, :2] - 0.017 * tool.rotation[:, :2, 0], tool.position[:, 2:]
        ahead = normalize(goal - cube)
        behind_m = ((cube - fingers) * ahead).sum(1, keepdim=True).clamp(0.015, 0.035)
        lined_up = (cube - behind_m * ahead - fingers).norm(dim=1, keepdim=True) < 0.008
        # Rise, go over the cube, come down behind it, and push.
        pushing = lined_up & (height_m < 0.02)
        across = torch.where(pushing, cube - (behind_m - 0.003) * ahead, cube - 0.035 * ahead) - fingers
        descending = pushing | (across.norm(dim=1, keepdim=True) < 0.007)
        across = across * (descending | (height_m > 0.043))
        up = torch.where(descending, 0.015, 0.048) - height_m
        return torch.column_stack([across, up, torch.zeros_like(up), torch.full_like(up, SQUEEZE_RAD)])


@TASKS.register("push")
class Push(Task):
    object = dataclasses.replace(Task.object, friction=(0.3, 0.3))  # The usual cube would tumble, and not slide.
    target = mark(COLOURS["green"], side_m=0.04)
    spawn_gap_m = 0.06
    expert = PushExpert

    def success(self, state: Snapshot) -> Tensor:
        return state.off_centre < 0.015

    def failure(self, state: Snapshot) -> Tensor:
        return state.grasping

    def reward_terms(self, state: Snapshot) -> dict[str, Tensor]:
        return {"reach": 0.2 * nearness(state.tool_distance, 15), "push": 0.8 * nearness(state.off_centre, 15)}


def main() -> bool:
    with gymnasium.make("StackCubeSO101-v0", task="push", obs_mode="state_dict") as env:
        expert = PushExpert(env.get_wrapper_attr("agent").kinematics, "top_down")
        obs, info = env.reset(seed=0)
        done = False
        while not done:
            obs, _, terminated, truncated, info = env.step(expert(obs))
            done = bool(terminated or truncated)
    print(f"{'On the mark' if info['success'] else 'Gave up'} after {int(info['elapsed_steps'])} steps.")
    return bool(info["success"])


if __name__ == "__main__":
    main()
