"""From a LeRobot observation to a LeRobot action."""

import math
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from common.errors import UserError
from common.parallel.hardware import torch_threads
from stack_cube.assets.arm_model import JOINTS
from stack_cube.assets.chain import register_constants
from stack_cube.models.rig.policy import RigPolicy
from stack_cube.models.rig.supervisor import PHASES
from stack_cube.policy import load_rig_policy
from stack_cube.task.rig import RECALIBRATE_ROLL, Rig, require_real
from stack_cube.task.rules import CONTROL_HZ

KEYS = tuple(f"{joint}.pos" for joint in JOINTS)
"""LeRobot's names for the joints' positions: degrees for the arm, and 0 to 100 for the gripper."""
_CLOSED_JAW_DEG = -10
_WRAPPED_ROLL_RAD = math.radians(185)
"""The roll's stops are at about 160°, so a larger angle means that its encoder has wrapped."""


class Controller:
    """Does a policy's task with a real SO-101. Call it once every `1 / hz` seconds until it is `done`.

    The default `checkpoint` is the shipped policy, which stacks a red cube on a green one on the standard rig. A `rig`
    file replaces the one that the policy was trained on; its cameras must be about the same. It keeps no clock, so a
    simulator can drive it too.
    """

    hz = CONTROL_HZ

    def __init__(self, checkpoint: str | Path | RigPolicy | None = None, rig: str | Path | None = None) -> None:
        if not isinstance(checkpoint, RigPolicy):
            checkpoint = load_rig_policy(checkpoint, rig)
            require_real(checkpoint.rig)
        self.policy = policy = checkpoint
        self._units = Units(policy.rig)
        # A step is a thousand tiny operations, which take half as long without Python between them.
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            blank = torch.zeros(2, policy.image_size, policy.image_size, 3, dtype=torch.uint8)
            example = blank, torch.zeros(len(KEYS)), torch.zeros(policy.memory_size)
            self._step = torch.jit.freeze(torch.jit.trace(ControlStep(policy).eval(), example, check_trace=False))
        self.reset()
        # The first calls prepare the graph and the scaling, which takes longer than a control step.
        images = {
            camera.key: np.zeros((camera.height, camera.width, 3), np.uint8) for camera in policy.rig.cameras.both
        }
        for _ in range(2):
            self(images | dict.fromkeys(KEYS, 0.0))
        self.reset()

    def reset(self) -> None:
        """Begin an attempt, from wherever the arm is."""
        self._memory = torch.zeros(self.policy.memory_size)

    @property
    def phase(self) -> str:
        """What it is doing, such as `look`, `act` or `retreat`."""
        return PHASES[int(self.policy.unpack(self._memory)[0].phase)]

    @property
    def problem(self) -> str | None:
        """What the cameras do not show, while it waits for that. It touches nothing until this is None."""
        return self.policy.tracker.problem(self.policy.unpack(self._memory)[1])

    @property
    def done(self) -> bool:
        """Whether it has seen that the task is done, after backing away if the task allows that."""
        return self.phase == "done"

    def __call__(self, observation: Mapping[str, Any]) -> dict[str, float]:
        """The action for `send_action`, from what `get_observation` returned."""
        positions, policy = read_positions(observation), self.policy
        self._units.require_unwrapped(positions)
        with torch.inference_mode(), torch_threads(1), torch.jit.optimized_execution(False):
            images = scaled(policy, read_images(observation, policy.rig))
            action, _, self._memory = self._step(images, positions, self._memory)
        return dict(zip(KEYS, action.tolist(), strict=True))


class Units(nn.Module):
    """Converts between LeRobot's positions and the model's angles, which are radians from the true zeros."""

    scales: Tensor
    zeros: Tensor

    def __init__(self, rig: Rig) -> None:
        super().__init__()
        scales, zeros = np.radians([(1, 1, 1, 1, 1, rig.joints.travel_deg / 100), (0, 0, 0, 0, 0, _CLOSED_JAW_DEG)])
        register_constants(self, scales=scales, zeros=zeros - rig.joints.offsets_rad)

    def to_angles(self, positions: Tensor) -> Tensor:
        return self.zeros + self.scales * positions

    def to_positions(self, angles: Tensor) -> Tensor:
        arm, gripper = ((angles - self.zeros) / self.scales).split([5, 1], -1)
        return torch.cat([arm, gripper.clamp(0.0, 100.0)], -1)

    def is_wrapped(self, positions: Tensor) -> Tensor:
        """Whether the wrist has rolled past its encoder's wrap. From there its servo would go the long way round."""
        return self.to_angles(positions)[4].abs() > _WRAPPED_ROLL_RAD

    def require_unwrapped(self, positions: Tensor) -> None:
        if self.is_wrapped(positions):
            raise UserError(
                f"wrist_roll reads {positions[4]:.0f}°, which is past its encoder's wrap, and its servo cannot come "
                f"back from there; switch the arm off and turn the wrist back by hand, or {RECALIBRATE_ROLL}"
            )


class ControlStep(nn.Module):
    """All of the controller's arithmetic after the images are `scaled`."""

    def __init__(self, policy: RigPolicy) -> None:
        super().__init__()
        self.policy, self.units = policy, Units(policy.rig)

    def forward(self, images: Tensor, positions: Tensor, memory: Tensor) -> tuple[Tensor, ...]:
        """The action, whether it is done, and the next memory."""
        command, done, memory = self.policy(images, self.units.to_angles(positions), memory)
        return torch.where(self.units.is_wrapped(positions), positions, self.units.to_positions(command)), done, memory


def scaled(policy: RigPolicy, images: list[Tensor]) -> Tensor:
    """Both cameras' images at the detector's size."""
    return torch.stack([middle_square(image, policy.image_size) for image in images])


def middle_square(image: Tensor, size: int) -> Tensor:
    """Crop bytes [height, width, 3], and scale them to [size, size, 3]."""
    height, width, _ = image.shape
    if height == width == size:
        return image
    side = min(height, width)
    square = image.narrow(0, (height - side) // 2, side).narrow(1, (width - side) // 2, side)
    # Torch scales bytes several times faster than floats, but only the scaling of floats exports.
    square = (square.float() if torch.onnx.is_in_onnx_export() else square.contiguous())[None].permute(0, 3, 1, 2)
    return functional.interpolate(square, (size, size), mode="bilinear", antialias=True)[0].permute(1, 2, 0)


def read_positions(observation: Mapping[str, Any]) -> Tensor:
    positions = []
    for key in KEYS:
        value = np.asarray(_entry(observation, key, "pass what LeRobot's get_observation() returns"))
        if value.size != 1 or value.dtype.kind not in "fiu" or not abs(value.item()) <= 360:
            raise UserError(f"the observation's {key!r} is {str(value)[:40]}; it must be one number from -360 to 360")
        positions.append(value.item())
    return torch.tensor(positions, dtype=torch.float32)


def read_images(observation: Mapping[str, Any], rig: Rig) -> list[Tensor]:
    images = []
    for key in (camera.key for camera in rig.cameras.both):
        image = np.asarray(_entry(observation, key, "give each camera's `key` in the rig file"))
        if image.ndim != 3 or image.shape[2] != 3 or not image.size or image.dtype != np.uint8:
            raise UserError(
                f"the observation's {key!r} is {image.dtype} of shape {image.shape}; "
                "it must be an RGB image, uint8 of shape (height, width, 3)"
            )
        images.append(torch.from_numpy(np.require(image, requirements=("C", "W"))))
    return images


def _entry(observation: Mapping[str, Any], key: str, cure: str) -> Any:
    if key not in observation:
        raise UserError(
            f"the observation has no {key!r}, only {', '.join(map(repr, observation)) or 'nothing'}; {cure}"
        )
    return observation[key]
