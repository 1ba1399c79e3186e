"""Slow moves between fixed poses, for `deploy --check` and `deploy --park`."""

import torch
from torch import Tensor

from stack_cube.assets.arm_model import REST_POSE, ArmModel
from stack_cube.assets.chain import Chain
from stack_cube.deployment.controller import KEYS, Units, read_positions
from stack_cube.deployment.safety import Robot, SafeRobot
from stack_cube.task.rig import Rig

_STEP_RAD, _SETTLING_STEPS = 0.03, 12
_FOLDED_RAD = (-1.7, 1.57, 0.95)
"""The shoulder's lift, the elbow and the wrist's flex, a few degrees before the arm rests on itself."""


class Mover:
    """Moves in straight lines in joint space. `pose` is the latest target, and `observation` the latest one read."""

    def __init__(self, robot: Robot, rig: Rig, arm: ArmModel) -> None:
        self._robot, self._chain, self._units, self._gain = robot, Chain(arm), Units(rig), rig.joints.gain_nm_per_rad
        self.observation = robot.get_observation()
        self.pose = self._command = self._units.to_angles(read_positions(self.observation))

    def move_to(self, pose: Tensor, settle: bool = True) -> None:
        goal = pose + self._chain.holding_torques(self._chain(pose[None]))[0] / self._gain
        steps = int((goal - self._command).abs().max() / _STEP_RAD) + 1
        for share in (torch.arange(1, steps + _SETTLING_STEPS * settle + 1) / steps).clamp(max=1):
            positions = self._units.to_positions(self._command.lerp(goal, share))
            self._robot.send_action(dict(zip(KEYS, positions.tolist(), strict=True)))
            self._robot.wait()
            self.observation = self._robot.get_observation()
        self.pose, self._command = pose, goal


def fold(robot: Robot, rig: Rig, arm: ArmModel) -> None:
    """Raise the hand clear of the desk, and fold the arm. The pan, the roll and the gripper stay as they are."""
    with SafeRobot(robot, rig, arm, joints_only=True) as safe:
        mover = Mover(safe, rig, arm)
        is_behind_rest = mover.pose[1] < REST_POSE[1]
        for bends in [_FOLDED_RAD] if is_behind_rest else [REST_POSE[1:4], _FOLDED_RAD]:
            mover.move_to(torch.cat([mover.pose[:1], torch.tensor(bends), mover.pose[4:]]))
