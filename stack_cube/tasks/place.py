"""Put the object into a container."""

import torch
from torch import Tensor

from stack_cube.assets.kinematics import Tool
from stack_cube.assets.object_model import COLOURS, Box, ObjectModel
from stack_cube.models.expert import RELEASE_RAD, SQUEEZE_RAD, Expert
from stack_cube.task.base import TASKS, Task, nearness
from stack_cube.task.rules import CUBE_M, GRASPING, LAG, OBJECT_POSITION, TARGET_POSITION, TARGETS, Snapshot

_INSIDE_M, _WALL_M, _RIM_M = 0.07, 0.004, 0.02


class PlaceExpert(Expert):
    def plan(self, tool: Tool, state: Tensor, truth: Tensor) -> Tensor:
        position, held = truth[:, OBJECT_POSITION] + state[:, LAG], truth[:, GRASPING] > 0
        across, gap_m = (truth[:, TARGET_POSITION] - position)[:, :2], position[:, 2] - CUBE_M / 2 - _RIM_M
        # Rise above the rim before going far sideways.
        carry = truth.new_tensor([0, 0, 0, 0, SQUEEZE_RAD]).repeat(len(truth), 1)
        carry[:, :2], carry[:, 2] = 0.7 * across * ((gap_m + 0.008) / 0.1).clamp(0, 1)[:, None], 0.008 - gap_m
        carry[:, :2] = torch.where(gap_m[:, None] > 0, 0.7 * across, carry[:, :2])
        letting_go = ~held | (state[:, TARGETS][:, 5] > 0.1)
        arrived = across.norm(dim=1) < torch.where(letting_go, _INSIDE_M / 2, 0.008)
        plan = torch.where(held[:, None], carry, self.fetch(tool, state, truth))
        return torch.where(arrived[:, None], plan.new_tensor([0, 0, 0, 0, RELEASE_RAD]), plan)


def _bin() -> ObjectModel:
    half, wall, up = _INSIDE_M / 2 + _WALL_M, _WALL_M / 2, (_RIM_M - _WALL_M) / 2
    boxes: list[Box] = [((0.0, 0.0, 0.0), (half, half, wall))]
    for side in (wall - half, half - wall):
        boxes += [((side, 0, up), (wall, half, _RIM_M / 2)), ((0, side, up), (half, wall, _RIM_M / 2))]
    visuals = tuple((COLOURS["green"], box) for box in boxes)
    return ObjectModel("bin", visuals, tuple(boxes), _WALL_M, density_kg_m3=2000.0, friction=(0.3, 0.3))


@TASKS.register("place")
class Place(Task):
    """It succeeds when the object rests on the floor of a bin, 7 cm wide and 2 cm high, with the hand open."""

    target = _bin()
    spawn_gap_m = 0.09
    expert = PlaceExpert

    def success(self, state: Snapshot) -> Tensor:
        return state.stacked & state.released & (state.off_centre < _INSIDE_M / 2) & ~state.grasping

    def reward_terms(self, state: Snapshot) -> dict[str, Tensor]:
        over = state.off_centre < (_INSIDE_M - CUBE_M) / 2
        carry = 0.3 + 0.1 * (state.lift / _RIM_M).clamp(0, 1) - 0.1 * torch.tanh(15 * state.off_centre)
        return {
            "reach": 0.1 * nearness(state.tool_distance, 15) * ~(over | state.grasping),
            "carry": carry * (state.grasping & ~over),
            "release": over * (0.5 + 0.3 * state.targets[:, 5].clamp(0, 1) + 0.2 * (state.stacked & state.released)),
        }
