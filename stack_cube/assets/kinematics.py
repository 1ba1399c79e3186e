"""Forward and inverse kinematics of the five arm joints, for a batch of arms."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from common.errors import UserError
from common.geometry.urdf import Urdf
from stack_cube.assets import kinematics_kernels
from stack_cube.assets.arm_model import JOINTS, TOOL_IN_GRIPPER_M, ArmModel

_METRES_PER_RADIAN = 0.004
"""How much an error of orientation weighs. Five joints cannot meet six demands, and position comes first."""
_DAMPING_M = 0.0005
_LARGEST_STEP_RAD = 0.25


class Tool(NamedTuple):
    """The tool's pose and Jacobian in the base's frame, which is the world's."""

    position: Tensor
    """[B, 3]."""
    rotation: Tensor
    """[B, 3, 3]: its columns are the axes of the gripper's link. The jaw opens along x, and z points to the wrist."""
    jacobian: Tensor
    """[B, 6, 5]: linear, then angular."""


class Kinematics:
    def __init__(self, arm: ArmModel, device: torch.device | None = None) -> None:
        urdf = Urdf(arm.urdf_path)
        joints = [next(joint for joint in urdf.joints if joint.name == name) for name in JOINTS]
        rest, terms, parent_pose = urdf.poses({}), [], np.eye(4)
        for index, joint in enumerate(joints[:5]):
            if np.allclose(urdf.poses({joint.name: 1.0})[joints[index + 1].child], rest[joints[index + 1].child]):
                raise UserError(f"the arm is not an SO-101: {joint.name} must carry {JOINTS[index + 1]}")
            # A joint's transform is a + b cos q + c sin q, which three angles determine.
            poses = [urdf.poses({joint.name: angle})[joint.child] for angle in (0, np.pi / 2, np.pi)]
            zero, quarter, half = np.linalg.inv(parent_pose) @ poses
            terms.append([(zero + half) / 2, (zero - half) / 2, quarter - (zero + half) / 2])
            parent_pose = rest[joint.child]

        def tensor(values: object) -> Tensor:
            return torch.tensor(np.array(values), dtype=torch.float32, device=device)

        self._constant, self._cosine, self._sine = tensor(terms).unbind(1)
        self._axes, self._tool = tensor([joint.axis for joint in joints[:5]]), tensor([*TOOL_IN_GRIPPER_M, 1])
        self._weights = tensor([1] * 3 + [_METRES_PER_RADIAN] * 3)
        self.lower, self.upper = tensor([(joint.limit.lower, joint.limit.upper) for joint in joints]).T
        self._arm_lower, self._arm_upper = self.lower[:5], self.upper[:5]
        self.compiled = self._axes.is_cpu
        """Whether the arithmetic runs in compiled loops, and not in tensors."""
        self._arrays = [part.cpu().numpy() for part in (tensor(terms), self._axes, self._tool)]
        self.gripper_link, self.jaw_link = joints[4].child, joints[5].child

    def forward(self, joints: Tensor) -> Tool:
        """The tool for joint angles [B, 5 or more]."""
        if self.compiled:
            arrays = [*self._arrays, np.ascontiguousarray(joints.numpy())]
            return Tool(*map(torch.from_numpy, kinematics_kernels.forward(*arrays)))
        angles = joints[:, :5, None, None]
        frames = list((self._constant + self._cosine * angles.cos() + self._sine * angles.sin()).unbind(1))
        for index in range(1, 5):
            frames[index] = frames[index - 1] @ frames[index]
        stacked, position = torch.stack(frames, 1), frames[4][:, :3] @ self._tool
        axes = (stacked[..., :3, :3] * self._axes[:, None]).sum(3)
        linear = torch.linalg.cross(axes, position[:, None] - stacked[..., :3, 3])
        return Tool(position, frames[4][:, :3, :3], torch.cat([linear, axes], 2).mT)

    def move(self, joints: Tensor, tool: Tool, shift: Tensor, turn: Tensor) -> Tensor:
        """Angles [B, 5] that shift `tool`, the tool at `joints`, and turn it by a rotation vector if they can."""
        first = self._step(joints[:, :5], tool, shift, turn)
        # The joints move the tool along arcs, which leave it a little off the straight line.
        reached = self.forward(first)
        return self._step(first, reached, tool.position + shift - reached.position, torch.zeros_like(turn))

    def _step(self, joints: Tensor, tool: Tool, shift: Tensor, turn: Tensor) -> Tensor:
        jacobian, wanted = tool.jacobian * self._weights[:, None], torch.cat([shift, turn], 1) * self._weights
        problem = jacobian, wanted, self._arm_lower - joints, self._arm_upper - joints
        if not self.compiled:
            return joints + limited_change(*problem)
        arguments: list[Any] = [
            *(np.ascontiguousarray(part.numpy()) for part in problem),
            _DAMPING_M,
            _LARGEST_STEP_RAD,
        ]
        return joints + torch.from_numpy(kinematics_kernels.limited_change(*arguments))


def limited_change(jacobian: Tensor, wanted: Tensor, down: Tensor, up: Tensor) -> Tensor:
    """One step of damped least squares, in which no joint goes further than `down` or `up`."""
    change = _solve(jacobian, wanted)
    # A joint that reaches its limit stays there, and the others make up for it. Clipping alone would move the tool.
    allowed = change.clamp(down, up)
    free = allowed == change
    held = allowed * ~free
    change = held + _solve(jacobian * free[:, None], wanted - (jacobian * held[:, None]).sum(2))
    return (change / (change.abs().amax(1, keepdim=True) / _LARGEST_STEP_RAD).clamp(min=1)).clamp(down, up)


def _solve(jacobian: Tensor, wanted: Tensor) -> Tensor:
    normal = jacobian.mT @ jacobian + _DAMPING_M**2 * torch.eye(5, device=jacobian.device)
    return torch.linalg.solve_ex(normal, (jacobian * wanted[..., None]).sum(1)).result
