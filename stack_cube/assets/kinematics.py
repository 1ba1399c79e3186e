"""The tool's pose, and inverse kinematics of the five arm joints, for a batch of arms."""

from typing import NamedTuple

import torch
from torch import Tensor

from stack_cube.assets.arm_model import ArmModel
from stack_cube.assets.chain import HAND, Chain

_METRES_PER_RADIAN = 0.004
"""How much an error of orientation weighs. Five joints cannot meet six demands, and position comes first."""
_DAMPING_M = 0.0005
_LARGEST_STEP_RAD = 0.25


class Tool(NamedTuple):
    """The tool's pose in the base's frame, which is the world's."""

    position: Tensor
    """[B, 3]."""
    rotation: Tensor
    """[B, 3, 3]: its columns are the axes of the gripper's link. The jaw opens along x, and z points to the wrist."""
    frames: Tensor
    """Those of all links, as `Chain` gives them."""


class Kinematics:
    def __init__(self, arm: ArmModel, device: torch.device | None = None) -> None:
        self._chain = chain = Chain(arm).to(device)
        self.lower, self.upper, (self.gripper_link, self.jaw_link) = chain.lower, chain.upper, chain.links[HAND:]

    def forward(self, joints: Tensor) -> Tool:
        """The tool for joint angles [B, 6]."""
        frames = self._chain(joints)
        return Tool(self._chain.tool(frames), frames[:, HAND, :3, :3], frames)

    def move(self, joints: Tensor, tool: Tool, shift: Tensor, turn: Tensor) -> Tensor:
        """Angles [B, 5] that shift `tool`, the tool at `joints`, and turn it by a rotation vector if they can."""
        first = self._step(joints[:, :5], tool, shift, turn)
        # The joints move the tool along arcs, which leave it a little off the straight line.
        reached = self.forward(torch.cat([first, joints[:, 5:]], 1))
        return self._step(first, reached, tool.position + shift - reached.position, torch.zeros_like(turn))

    def _step(self, joints: Tensor, tool: Tool, shift: Tensor, turn: Tensor) -> Tensor:
        """One step of damped least squares, within the joints' limits."""
        linear, angular = self._chain.jacobian(tool.frames), self._chain.world_axes(tool.frames)
        # Single precision would leave errors of several milliradians.
        jacobian = torch.cat([linear, _METRES_PER_RADIAN * angular], 2)[:, :5].mT.double()
        wanted = torch.cat([shift, _METRES_PER_RADIAN * turn], 1)
        down, up = self.lower[:5] - joints, self.upper[:5] - joints
        change = _solve(jacobian, wanted)
        # A joint that reaches its limit stays there, and the others make up for it. Clipping alone would move the tool.
        allowed = change.clamp(down, up)
        if not (free := allowed == change).all():
            held = allowed * ~free
            change = held + _solve(jacobian * free[:, None], wanted - (jacobian * held[:, None]).sum(2))
        return joints + (change / (change.abs().amax(1, keepdim=True) / _LARGEST_STEP_RAD).clamp(min=1)).clamp(down, up)


def _solve(jacobian: Tensor, wanted: Tensor) -> Tensor:
    normal = jacobian.mT @ jacobian + _DAMPING_M**2 * torch.eye(5, device=jacobian.device)
    return torch.linalg.solve_ex(normal, (jacobian * wanted[..., None]).sum(1)).result.float()
