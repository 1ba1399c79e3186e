"""The STS3215 servo's faults, for a batch of arms: it is late, it is soft, and its gears have play."""

import math
from typing import Any

import numpy as np

from stack_cube.task.rig import Rig
from stack_cube.task.rules import CONTROL_HZ, PHYSICS_HZ

# The servo as its makers model it, and as owners have measured it.
_GAIN_NM_PER_RAD, _DAMPING, _ARMATURE, _FRICTION_NM = (8.0, 19.0), 0.6, 0.028, (0.02, 0.06)
_TORQUE_NM, _GRIPPER_TORQUE_NM, _BACKLASH_DEG = (2.9, 3.4), (1.4, 1.7), (0.5, 1.5)
_ZERO_DEG, _ENCODER_RAD = (3, 3, 3, 3, 6, 2), 2 * math.pi / 4096
_DELAY_ERROR_S, _QUEUE_STEPS = 0.03, 8
SUBSTEPS = PHYSICS_HZ // CONTROL_HZ


def random_zero_errors(rng: np.random.Generator, count: int) -> np.ndarray:
    """[N, 6]: what is left of each joint's calibration error, in radians."""
    return np.radians(_ZERO_DEG) * rng.uniform(-1, 1, (count, 6))


class Servos:
    """Commands and readings are in the servos' own angles, whose zeros are a little off."""

    def __init__(self, rig: Rig, count: int) -> None:
        self._rig = rig
        self._gains, self._limits, self._dead_bands, self.zeros = np.ones((4, count, 6))
        self._queue, self._delays = np.zeros((count, _QUEUE_STEPS, 6)), np.zeros(count, int)
        self.at_torque_limit = np.zeros(count, bool)

    def replace(self, row: int, joints: list[Any], angles: np.ndarray, rng: np.random.Generator) -> None:
        """Give the SAPIEN `joints` of one arm new servos, which have been told to stay at the true `angles`."""
        gain = rng.uniform(*_GAIN_NM_PER_RAD) * self._rig.joints.gain_nm_per_rad / Rig().joints.gain_nm_per_rad
        self._gains[row], self._limits[row] = gain, [*rng.uniform(*_TORQUE_NM, 5), rng.uniform(*_GRIPPER_TORQUE_NM)]
        # A link stays still until the motor has taken up the play, and pulls harder than friction.
        self._dead_bands[row] = np.radians(rng.uniform(*_BACKLASH_DEG, 6)) / 2 + rng.uniform(*_FRICTION_NM, 6) / gain
        delay_s = self._rig.delays.command_s + _DELAY_ERROR_S * rng.uniform(-1, 1)
        self._delays[row], self._queue[row] = max(round(PHYSICS_HZ * delay_s), 0), angles
        self.zeros[row] = random_zero_errors(rng, 1)[0]
        for joint, angle, limit in zip(joints, angles, self._limits[row], strict=True):
            joint.set_drive_properties(gain, _DAMPING, limit)
            joint.set_armature([_ARMATURE])
            joint.set_drive_target(angle)

    def send(self, commands: np.ndarray, angles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The drives' targets that arrive during this control step, and after how many physics steps they do."""
        self._queue = np.concatenate([(commands - self.zeros)[:, None], self._queue[:, :-1]], 1)
        whole, substeps = np.divmod(self._delays, SUBSTEPS)
        errors = self._queue[np.arange(len(whole)), whole] - angles
        errors -= errors.clip(-self._dead_bands, self._dead_bands)
        self.at_torque_limit = (self._gains * np.abs(errors) >= self._limits).any(1)
        return angles + errors, substeps

    def read(self, rows: np.ndarray, angles: np.ndarray) -> np.ndarray:
        return _ENCODER_RAD * np.round((angles + self.zeros[rows]) / _ENCODER_RAD)
