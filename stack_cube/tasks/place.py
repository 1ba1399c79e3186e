"""Put the object into a container."""

import torch
from torch import Tensor

from common.errors import UserError
from stack_cube.assets.kinematics import Tool
from stack_cube.assets.object_model import COLOURS, Box, ObjectModel, from_boxes
from stack_cube.models.expert import SQUEEZE_RAD, Expert
from stack_cube.task.base import TASKS, Task, nearness
from stack_cube.task.rules import GRASPING, LAG, OBJECT_POSITION, TARGET_POSITION, TOUCH_N, Snapshot

_INSIDE_M, _WALL_M, _RIM_M = 0.07, 0.004, 0.02
_FLOOR_TOLERANCE_M = 0.003


class PlaceExpert(Expert):
    def plan(self, tool: Tool, state: Tensor, truth: Tensor) -> Tensor:
        position, held = truth[:, OBJECT_POSITION] + state[:, LAG], truth[:, GRASPING] > 0
        across = (truth[:, TARGET_POSITION] - position)[:, :2]
        gap_m = position[:, 2] - self.object.height_m / 2 - self.target.height_m - 2 * self.caution_m
        # Rise above the rim before going far sideways.
        carry = truth.new_tensor([0, 0, 0, 0, SQUEEZE_RAD]).repeat(len(truth), 1)
        carry[:, :2], carry[:, 2] = 0.7 * across * ((gap_m + 0.008) / 0.1).clamp(0, 1)[:, None], 0.008 - gap_m
        carry[:, :2] = torch.where(gap_m[:, None] > 0, 0.7 * across, carry[:, :2])
        letting_go = ~held | self.is_opening(state)
        arrived = across.norm(dim=1) < torch.where(letting_go, self.target.support_radius_m, 0.008 + self.caution_m)
        plan = torch.where(held[:, None], carry, self.fetch(tool, state, truth))
        return torch.where(arrived[:, None], self.release(state), plan)


def _bin() -> ObjectModel:
    half, wall, up = _INSIDE_M / 2 + _WALL_M, _WALL_M / 2, (_RIM_M - _WALL_M) / 2
    boxes: list[Box] = [((0.0, 0.0, 0.0), (half, half, wall))]
    for side in (wall - half, half - wall):
        boxes += [((side, 0, up), (wall, half, _RIM_M / 2)), ((0, side, up), (half, wall, _RIM_M / 2))]
    physics = {"density_kg_m3": 2000.0, "friction": (0.3, 0.3)}
    return from_boxes("bin", COLOURS["green"], boxes, _WALL_M, support_radius_m=_INSIDE_M / 2, **physics)


@TASKS.register("place")
class Place(Task):
    """It succeeds when the object rests on the target's floor and the hand is open. The default target is a bin."""

    target = _bin()
    spawn_gap_m = 0.09
    sentence = "Put the {object} in the {target}."
    expert = PlaceExpert

    def check_objects(self) -> None:
        super().check_objects()
        if self.target.is_hollow and self.object.radius_m > self.target.support_radius_m:
            raise UserError(
                f"the object needs {200 * self.object.radius_m:.1f} cm to fit at any yaw, and the target is "
                f"{200 * self.target.support_radius_m:.1f} cm wide inside; give a wider --target, or a smaller --object"
            )

    def success(self, state: Snapshot) -> Tensor:
        return self._is_inside(state) & state.released & ~state.grasping

    def reward_terms(self, state: Snapshot) -> dict[str, Tensor]:
        over = state.off_centre < max(self.target.support_radius_m - self.object.width_m / 2, 0.01)
        carry = 0.3 + 0.1 * (state.lift / self.target.height_m).clamp(0, 1) - 0.1 * torch.tanh(15 * state.off_centre)
        settled = self._is_inside(state) & state.released
        return {
            "reach": 0.1 * nearness(state.tool_distance, 15) * ~(over | state.grasping),
            "carry": carry * (state.grasping & ~over),
            "release": over * (0.5 + 0.3 * state.targets[:, 5].clamp(0, 1) + 0.2 * settled),
        }

    def _is_inside(self, state: Snapshot) -> Tensor:
        """The target alone carries the object, which is too low to be lying on the rim."""
        carried = (state.support_force.norm(dim=1) > TOUCH_N) & (state.table_force.norm(dim=1) <= TOUCH_N)
        # It may have landed on another side, which is the one whose axis is now the most nearly vertical.
        w, x, y, z = state.object_pose[:, 3:].unbind(1)
        upright = torch.stack([x * z - w * y, y * z + w * x, 0.5 - x * x - y * y], 1).abs().argmax(1)
        taller_m = x.new_tensor(self.object.size_m)[upright] - self.object.height_m
        height_m = (state.object_position - state.goal)[:, 2] - taller_m.clamp(min=0) / 2
        return carried & (height_m <= self.target.floor_rise_m + _FLOOR_TOLERANCE_M)
