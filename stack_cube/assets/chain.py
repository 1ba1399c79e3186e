"""Forward kinematics of all six links, and the torques of gravity, in operations that ONNX has."""

import numpy as np
import torch
from torch import Tensor, nn

from common.geometry.urdf import Urdf
from stack_cube.assets.arm_model import JOINTS, TOOL_IN_GRIPPER_M, ArmModel

HAND, JAW = 4, 5
"""The links that `wrist_roll` and `gripper` turn."""

_FIXED_TIP_M, _MOVING_TIP_M = (-0.0102, 0.0, -0.103), (-0.01, -0.0805, 0.0189)
_GRAVITY_M_S2 = 9.81


class Chain(nn.Module):
    terms: Tensor
    axes: Tensor
    weights_n: Tensor
    centres: Tensor
    carries: Tensor
    points: Tensor
    lower: Tensor
    upper: Tensor

    def __init__(self, arm: ArmModel) -> None:
        super().__init__()
        urdf = Urdf(arm.urdf_path)
        joints = [next(joint for joint in urdf.joints if joint.name == name) for name in JOINTS]
        self.links = [joint.child for joint in joints]
        rest, terms = urdf.poses({}), []
        for joint, parent in zip(joints, [urdf.root, *self.links], strict=False):
            # A joint's transform is a + b cos q + c sin q, which three angles determine.
            poses = [urdf.poses({joint.name: angle})[joint.child] for angle in (0, np.pi / 2, np.pi)]
            zero, quarter, half = np.linalg.inv(rest[parent]) @ poses
            terms.append([(zero + half) / 2, (zero - half) / 2, quarter - (zero + half) / 2])
        inertials = [urdf.links[link].inertial for link in self.links]
        buffers = {
            "terms": np.swapaxes(terms, 0, 1),
            "axes": [joint.axis for joint in joints],
            "weights_n": [_GRAVITY_M_S2 * (part.mass if part else 0) for part in inertials],
            "centres": [part.origin[:, 3] if part and part.origin is not None else (0, 0, 0, 1) for part in inertials],
            "carries": np.triu(np.ones((6, 6))),
            "points": [(*point, 1) for point in (TOOL_IN_GRIPPER_M, _FIXED_TIP_M, _MOVING_TIP_M)],
            "lower": [joint.limit.lower for joint in joints],
            "upper": [joint.limit.upper for joint in joints],
        }
        register_constants(self, **buffers)

    def forward(self, angles: Tensor) -> Tensor:
        """`base_from_link` [B, 6, 4, 4] for the angles [B, 6]."""
        angles = angles[:, :, None, None]
        frames = list((self.terms[0] + self.terms[1] * angles.cos() + self.terms[2] * angles.sin()).unbind(1))
        for index in range(1, 6):
            frames[index] = frames[index - 1] @ frames[index]
        return torch.stack(frames, 1)

    def tool(self, frames: Tensor) -> Tensor:
        """The middle of a grasp, [B, 3]."""
        return frames[:, HAND, :3] @ self.points[0]

    def fingertips(self, frames: Tensor) -> Tensor:
        """[B, 2, 3]: the fixed one, and the moving one."""
        return (frames[:, HAND:, :3] * self.points[1:, None]).sum(3)

    def jacobian(self, frames: Tensor) -> Tensor:
        """[B, 6, 3]: how each joint moves the tool. The gripper's row means nothing."""
        return torch.linalg.cross(self.world_axes(frames), self.tool(frames)[:, None] - frames[..., :3, 3])

    def holding_torques(self, frames: Tensor) -> Tensor:
        """[B, 6]: the torques in N·m that hold the links up."""
        moments = self.weights_n[:, None] * (frames[:, :, :3] * self.centres[:, None]).sum(3)
        levers = self.carries @ moments - (self.carries @ self.weights_n)[:, None] * frames[..., :3, 3]
        axes = self.world_axes(frames)
        return axes[..., 0] * levers[..., 1] - axes[..., 1] * levers[..., 0]

    def world_axes(self, frames: Tensor) -> Tensor:
        """[B, 6, 3]: the axis of each joint."""
        return (frames[..., :3, :3] * self.axes[:, None]).sum(3)


def heading(axes: Tensor) -> Tensor:
    """The yaw of the x axis of poses or rotations [..., 3 or 4, 3 or 4]."""
    return torch.atan2(axes[..., 1, 0], axes[..., 0, 0])


def solve_3x3(matrix: Tensor, vector: Tensor) -> Tensor:
    """Solve [..., 3, 3] for [..., 3] by Cramer's rule, since ONNX has no linear solver."""
    cofactors = torch.linalg.cross(matrix.roll(-1, -2), matrix.roll(-2, -2))
    determinant = (cofactors[..., 0, :] * matrix[..., 0, :]).sum(-1, keepdim=True)
    return (cofactors * vector[..., None]).sum(-2) / determinant


def register_constants(module: nn.Module, **values: object) -> None:
    """Give `module` float buffers that checkpoints leave out."""
    for name, value in values.items():
        module.register_buffer(name, torch.tensor(np.array(value), dtype=torch.float32), persistent=False)
