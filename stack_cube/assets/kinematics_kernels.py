"""`Kinematics`' arithmetic for the CPU, where tiny tensors would cost as much as physics and rendering together."""

import numba
import numpy as np


@numba.njit(cache=True)
def forward(
    terms: np.ndarray, axes: np.ndarray, tool: np.ndarray, joints: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The fields of a `Tool`. `terms` [5, 3, 4, 4] are each joint's constant, cosine and sine matrix."""
    count = len(joints)
    positions, rotations = np.zeros((count, 3), np.float32), np.zeros((count, 3, 3), np.float32)
    jacobians, frames = np.zeros((count, 6, 5), np.float32), np.zeros((6, 3, 4))
    frames[0, 0, 0] = frames[0, 1, 1] = frames[0, 2, 2] = 1
    for arm in range(count):
        frames[1:] = 0
        for joint in range(5):
            cosine, sine = np.cos(joints[arm, joint]), np.sin(joints[arm, joint])
            for k, column in np.ndindex(4, 4):
                constant, by_cosine, by_sine = terms[joint, :, k, column]
                for row in range(3):
                    frames[joint + 1, row, column] += frames[joint, row, k] * (
                        constant + by_cosine * cosine + by_sine * sine
                    )
        for row, k in np.ndindex(3, 4):
            positions[arm, row] += frames[5, row, k] * tool[k]
        for row, k in np.ndindex(3, 3):
            rotations[arm, row, k] = frames[5, row, k]
        for joint in range(5):
            angular, origin, tip = jacobians[arm, 3:, joint], frames[joint + 1, :, 3], positions[arm]
            for row, k in np.ndindex(3, 3):
                angular[row] += frames[joint + 1, row, k] * axes[joint, k]
            for row, i, j in ((0, 1, 2), (1, 2, 0), (2, 0, 1)):
                jacobians[arm, row, joint] = angular[i] * (tip[j] - origin[j]) - angular[j] * (tip[i] - origin[i])
    return positions, rotations, jacobians


@numba.njit(cache=True)
def limited_change(
    jacobians: np.ndarray, wanted: np.ndarray, down: np.ndarray, up: np.ndarray, damping: float, largest: float
) -> np.ndarray:
    """One step of damped least squares within joint limits; the compiled `kinematics.limited_change`."""
    changes = np.zeros((len(wanted), 5), np.float32)
    for arm in range(len(wanted)):
        jacobian, rest, change = jacobians[arm].copy(), wanted[arm].copy(), changes[arm]
        for joint, unlimited in enumerate(_solve(jacobian, rest, damping)):
            if not down[arm, joint] <= unlimited <= up[arm, joint]:
                change[joint] = min(max(unlimited, down[arm, joint]), up[arm, joint])
                for row in range(6):
                    rest[row] -= jacobian[row, joint] * change[joint]
                    jacobian[row, joint] = 0
        excess = 1.0
        for joint, free in enumerate(_solve(jacobian, rest, damping)):
            change[joint] += free
            excess = max(excess, abs(change[joint]) / largest)
        for joint in range(5):
            change[joint] = min(max(change[joint] / excess, down[arm, joint]), up[arm, joint])
    return changes


@numba.njit(cache=True)
def _solve(jacobian: np.ndarray, wanted: np.ndarray, damping: float) -> np.ndarray:
    """Gauss-Jordan elimination of the normal equations, which are positive definite and so need no pivoting."""
    system = np.zeros((5, 6))
    for i in range(5):
        system[i, i] = damping**2
        for row, j in np.ndindex(6, 6):
            system[i, j] += np.float64(jacobian[row, i]) * (jacobian[row, j] if j < 5 else wanted[row])
    for pivot, i in np.ndindex(5, 5):
        divisor = system[pivot, pivot]
        factor = (system[i, pivot] - (i == pivot)) / divisor
        for j in range(6):
            system[i, j] -= factor * system[pivot, j]
    return system[:, 5]
