"""Limits on what reaches the servos, whoever commands them."""

import contextlib
import math
import signal
from collections.abc import Iterator, Mapping
from typing import Any, Protocol, Self

import torch
from torch import Tensor

from common.errors import RunError, notice
from stack_cube.assets.arm_model import JOINTS, ArmModel
from stack_cube.assets.chain import Chain
from stack_cube.deployment.controller import KEYS, Units, read_images, read_positions
from stack_cube.task.rig import Rig
from stack_cube.task.rules import CONTROL_HZ

_STALE_STEPS, _BLOCKED_STEPS = CONTROL_HZ // 2, CONTROL_HZ // 2
_BLOCKED_RAD, _HOLDING_RAD = math.radians(10), math.radians(4)
"""How far from its command a joint is blocked, once its delay is allowed for, and how far a stop lets it be."""
_MARGIN_M = 0.03
"""Commands aim above and beside the tool to make up for sag, so they may be this far outside the workspace."""


class Robot(Protocol):
    """LeRobot's two calls, and the passing of time."""

    def get_observation(self) -> dict[str, Any]: ...

    def send_action(self, action: dict[str, float]) -> Any: ...

    def wait(self) -> None:
        """Return when the next control step is due."""


@contextlib.contextmanager
def sigterm_as_ctrl_c() -> Iterator[None]:
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


class SafeRobot:
    """Limits the joints' speed, and raises `RunError` at a frozen camera, a blocked joint or a command to leave the
    workspace. If its `with` block ends by any exception, Ctrl-C included, the arm holds where it is.

    With `joints_only` it needs no cameras, and the hand may leave the workspace, as it must to fold.
    """

    def __init__(self, robot: Robot, rig: Rig, arm: ArmModel, joints_only: bool = False) -> None:
        self._joints_only = joints_only
        self._robot, self._rig, self._chain, self._units = robot, rig, Chain(arm), Units(rig)
        self._largest_step_rad = math.radians(rig.limits.speed_deg_s) / CONTROL_HZ
        self._commands: list[Tensor] = []
        self._images: list[Tensor] = []
        self._unchanged, self._blocked, self._entered = [0, 0], 0, False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not None and self._commands:
            try:
                self._send(self._commands[-1].clamp(self._angles - _HOLDING_RAD, self._angles + _HOLDING_RAD))
            except OSError as error:
                notice(f"The arm could not be told to hold ({error}), so it keeps its last command.")
            else:
                notice("Stopped. The arm holds where it is, with its torque on.")

    def get_observation(self) -> dict[str, Any]:
        observation = self._robot.get_observation()
        self._angles = self._units.to_angles(read_positions(observation))
        self._commands = self._commands or [self._angles]
        if not self._joints_only:
            self._check_cameras(read_images(observation, self._rig))
        self._check_joints()
        return observation

    def send_action(self, action: Mapping[str, float]) -> None:
        wanted, last = self._units.to_angles(torch.tensor([action[key] for key in KEYS])), self._commands[-1]
        if not wanted.isfinite().all():
            raise RunError("a joint's command is not a number; the checkpoint may be damaged")
        command = wanted.clamp(last - self._largest_step_rad, last + self._largest_step_rad)
        if not self._joints_only:
            self._check_workspace(command)
        self._send(command)

    def wait(self) -> None:
        self._robot.wait()

    def _send(self, command: Tensor) -> None:
        self._robot.send_action(dict(zip(KEYS, self._units.to_positions(command).tolist(), strict=True)))
        self._commands = [*self._commands[-CONTROL_HZ // 2 :], command]

    def _check_cameras(self, images: list[Tensor]) -> None:
        """A live sensor has noise, so an image that repeats exactly is an old one."""
        for view, before in enumerate(self._images):
            self._unchanged[view] = self._unchanged[view] + 1 if torch.equal(before, images[view]) else 0
            if self._unchanged[view] >= _STALE_STEPS:
                key = self._rig.cameras.both[view].key
                raise RunError(
                    f"the camera {key!r} has shown the same image for half a second; uncover it, or check its cable"
                )
        self._images = [image.clone() for image in images]

    def _check_joints(self) -> None:
        recent = torch.stack(self._commands)
        errors = (self._angles - self._angles.clamp(recent.amin(0), recent.amax(0))).abs()
        self._blocked = self._blocked + 1 if errors.max() > _BLOCKED_RAD else 0
        if self._blocked >= _BLOCKED_STEPS:
            raise RunError(f"{JOINTS[errors.argmax()]} does not follow its command; clear its way, and check its power")

    def _check_workspace(self, command: Tensor) -> None:
        """An arm may start outside the workspace. Once it is inside, it must stay."""
        tool, limits = self._chain.tool(self._chain(command[None]))[0], self._rig.limits
        outside_m = (tool - tool.clamp(torch.tensor(limits.lower_m), torch.tensor(limits.upper_m))).abs().max()
        if self._entered and outside_m > _MARGIN_M:
            place = ", ".join(f"{value:.2f}" for value in tool)
            raise RunError(f"the hand was to go to ({place}) m, outside the rig's [limits]; run --check")
        self._entered |= bool(outside_m == 0)
