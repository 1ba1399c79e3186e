"""Attempts at a tower on simulated desks, with only what LeRobot would report and accept."""

import math

import numpy as np
import torch
from torch import Tensor

from common.envs.base import Observation, Step, VecEnv, select
from stack_cube.assets.arm_model import REST_POSE, ArmModel
from stack_cube.sim.desk.physics import DeskPhysics
from stack_cube.sim.desk.webcams import ANGLES, CUBES, SCENE_SIZE, Webcams, random_zero_errors
from stack_cube.task.rig import ATTEMPT_S, Rig
from stack_cube.task.rules import CONFIRM_STEPS, CONTROL_HZ

_ENCODER_RAD = 2 * math.pi / 4096
_AGE_ERROR_S, _KEPT_SCENES = 0.03, 9
_START_SPREAD_RAD = (0.5, 0.25, 0.2, 0.3, 0.8, 0.5)


class DeskEnv(VecEnv):
    """An action is six joint commands in radians, and a seventh value that is 1 to say that the tower is done.

    A policy may read `images` [N, 2, side, side, 3], `angles` and `first`, which marks an attempt's first step. The
    rig's joint offsets are taken to be removed already. `scene` is the true state when the images were taken, and
    `motion` the joints' turn over a step. Only the first `num_camera_envs` envs take images; the rest are black.
    """

    def __init__(
        self, rig: Rig, arm: ArmModel, image_size: int, count: int, num_camera_envs: int | None = None
    ) -> None:
        self.num_envs, self.num_camera_envs = count, count if num_camera_envs is None else num_camera_envs
        self._physics, self.webcams = DeskPhysics(rig, arm, count), Webcams(rig, arm, image_size)
        self._rig, self._size = rig, image_size

    def reset(self, seed: int) -> Observation:
        count = self.num_envs
        self._rng = np.random.default_rng(seed)
        self._desks = self.webcams.random_desks(self._rng, self.num_camera_envs)
        self._history, self._zeros = np.zeros((count, _KEPT_SCENES, SCENE_SIZE)), np.zeros((count, 6))
        self._ages, self._start_m, self._grasped = np.zeros(count), np.zeros((count, 4)), np.zeros(count, bool)
        self._steps, self._strained_steps = np.zeros((2, count), int)
        self._restart(np.arange(count))
        return self._observe()

    def step(self, actions: Tensor) -> Step:
        rows, commands = np.arange(self.num_envs), actions[:, :6].cpu().numpy() - self._zeros
        self._physics.step(commands, rows)
        self._history = np.concatenate([self._physics.scenes(rows)[:, None], self._history[:, :-1]], 1)
        self._steps += 1
        self._strained_steps += self._physics.at_torque_limit
        red = self._history[:, 0, CUBES][:, :8]
        self._grasped |= red[:, 2] > red[:, 7]
        done, success = actions[:, 6].cpu().numpy() > 0.5, np.zeros(self.num_envs, bool)
        if done.any():
            success[done] = self._towers_stand(commands[done], rows[done])
        late = ~done & (self._steps >= ATTEMPT_S * CONTROL_HZ)
        cubes = self._history[:, 0, CUBES].reshape(-1, 2, 8)
        outcomes = {
            "success": success,
            "said_done": done,
            "grasped": self._grasped,
            "start_m": self._start_m,
            "measure/off_centre_m": np.linalg.norm(cubes[:, 0, :2] - cubes[:, 1, :2], axis=1),
            "at_torque_limit_s": self._strained_steps / CONTROL_HZ,
        }
        info, ended = {name: torch.tensor(values) for name, values in outcomes.items()}, rows[done | late]
        final_obs = select(self._observe(), torch.from_numpy(ended)) if len(ended) else None
        self._restart(ended)
        return Step(self._observe(), info["success"].float(), torch.tensor(done), torch.tensor(late), final_obs, info)

    def _towers_stand(self, commands: np.ndarray, rows: np.ndarray) -> np.ndarray:
        for _ in range(CONFIRM_STEPS):
            self._physics.step(commands, rows)
        red, green = self._physics.scenes(rows)[:, CUBES].reshape(-1, 2, 8).swapaxes(0, 1)
        at_height = np.abs(red[:, 2] - green[:, 2] - (red[:, 7] + green[:, 7]) / 2) < 0.003
        above = np.linalg.norm((red - green)[:, :2], axis=1) < green[:, 7]
        return at_height & above & ~np.array([self._physics.hand_touches_a_cube(row) for row in rows])

    def _restart(self, rows: np.ndarray) -> None:
        if not len(rows):
            return
        rng, with_cameras = self._rng, rows[rows < self.num_camera_envs]
        for row in rows:
            self._physics.reset(row, REST_POSE + rng.uniform(-1, 1, 6) * _START_SPREAD_RAD, rng)
        if len(with_cameras):
            self._desks.replace_rows(with_cameras, self.webcams.random_desks(rng, len(with_cameras)))
        self._history[rows], self._zeros[rows] = self._physics.scenes(rows)[:, None], random_zero_errors(rng, len(rows))
        self._ages[rows] = CONTROL_HZ * (self._rig.delays.image_s + _AGE_ERROR_S * rng.uniform(-1, 1, len(rows))).clip(
            0
        )
        self._start_m[rows] = self._history[rows, 0, CUBES].reshape(-1, 2, 8)[..., :2].reshape(-1, 4)
        self._steps[rows] = self._strained_steps[rows] = self._grasped[rows] = 0

    def _observe(self) -> Observation:
        rows, whole = np.arange(self.num_envs), self._ages.astype(int)
        newer, older = self._history[rows, whole], self._history[rows, whole + 1]
        scenes = newer + (self._ages - whole)[:, None] * (older - newer)
        images = torch.zeros(self.num_envs, 2, self._size, self._size, 3, dtype=torch.uint8)
        if self.num_camera_envs:
            images[: self.num_camera_envs] = self.webcams.images(scenes[: self.num_camera_envs], self._desks, self._rng)
        angles = _ENCODER_RAD * np.round((self._history[:, 0, ANGLES] + self._zeros) / _ENCODER_RAD)
        numbers = {"angles": angles, "scene": scenes, "motion": (newer - older)[:, ANGLES]}
        groups = {name: torch.tensor(values, dtype=torch.float32) for name, values in numbers.items()}
        return groups | {"images": images, "first": torch.tensor(self._steps == 0)}
