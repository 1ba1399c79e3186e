"""Put the red cube into a bin."""

from stack_cube.env import StackCubeEnv  # isort: skip - It chooses the Vulkan driver, before SAPIEN loads.

import sapien
import torch
from torch import Tensor

from stack_cube.assets.kinematics import Tool
from stack_cube.models.expert import RELEASE_RAD, SQUEEZE_RAD, Expert
from stack_cube.task.rules import CUBE_M, GRASPING, GREEN, LAG, RED, TARGETS

_INSIDE_M, _WALL_M, _RIM_M = 0.07, 0.004, 0.02


class PlaceExpert(Expert):
    def plan(self, tool: Tool, state: Tensor, truth: Tensor) -> Tensor:
        red, held = truth[:, RED] + state[:, LAG], truth[:, GRASPING] > 0
        across, gap_m = (truth[:, GREEN] - red)[:, :2], red[:, 2] - CUBE_M / 2 - _RIM_M
        # Rise above the rim before going far sideways.
        carry = truth.new_tensor([0, 0, 0, 0, SQUEEZE_RAD]).repeat(len(truth), 1)
        carry[:, :2], carry[:, 2] = 0.7 * across * ((gap_m + 0.008) / 0.1).clamp(0, 1)[:, None], 0.008 - gap_m
        carry[:, :2] = torch.where(gap_m[:, None] > 0, 0.7 * across, carry[:, :2])
        letting_go = ~held | (state[:, TARGETS][:, 5] > 0.1)
        arrived = across.norm(dim=1) < torch.where(letting_go, _INSIDE_M / 2, 0.008)
        plan = torch.where(held[:, None], carry, self.fetch(tool, state, truth))
        return torch.where(arrived[:, None], plan.new_tensor([0, 0, 0, 0, RELEASE_RAD]), plan)


class PlaceCubeEnv(StackCubeEnv):
    """It succeeds when the red cube rests on the floor of a green bin, 7 cm wide and 2 cm high, with the hand open."""

    expert = PlaceExpert
    spawn_gap_m = 0.09

    def evaluate(self) -> dict[str, Tensor]:
        scene = self.latest
        inside = (scene.red - scene.green)[:, :2].norm(dim=1) < _INSIDE_M / 2
        return {"success": scene.success & inside & ~scene.grasping}

    def reward_terms(self) -> dict[str, Tensor]:
        scene = self.latest
        across_m = (scene.red - scene.green)[:, :2].norm(dim=1)
        over = across_m < (_INSIDE_M - CUBE_M) / 2
        reach = 1 - torch.tanh(15 * (scene.red - scene.tool.position).norm(dim=1))
        carry = 0.3 + 0.1 * (scene.lift / _RIM_M).clamp(0, 1) - 0.1 * torch.tanh(15 * across_m)
        return {
            "reach": 0.1 * reach * ~(over | scene.grasping),
            "carry": carry * (scene.grasping & ~over),
            "release": over * (0.5 + 0.3 * scene.targets[:, 5].clamp(0, 1) + 0.2 * scene.success),
        }

    def build_target(self) -> tuple[object, float]:
        builder, paint = (
            self.scene.create_actor_builder(),
            sapien.render.RenderMaterial(base_color=[0.02, 0.7, 0.04, 1]),
        )
        half, wall, up = _INSIDE_M / 2 + _WALL_M, _WALL_M / 2, (_RIM_M - _WALL_M) / 2
        boxes = [((0.0, 0.0, 0.0), (half, half, wall))]
        for place in (wall - half, half - wall):
            boxes += [((place, 0, up), (wall, half, _RIM_M / 2)), ((0, place, up), (half, wall, _RIM_M / 2))]
        for centre, half_size in boxes:
            builder.add_box_collision(sapien.Pose(centre), half_size, density=2000)
            builder.add_box_visual(sapien.Pose(centre), half_size, material=paint)
        builder.initial_pose = sapien.Pose((0.2, 0.05, 0.1))
        return builder.build("bin"), _WALL_M
