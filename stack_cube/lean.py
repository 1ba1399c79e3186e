"""Several CPU scenes stepped as one batch, for training."""

from typing import Any, cast

import gymnasium
import numpy as np
import torch
from torch import Tensor

from common.envs.base import Observation, Step, VecEnv, select
from stack_cube import ENV_ID, EPISODE_STEPS
from stack_cube.config import TaskConfig
from stack_cube.rewards import REWARDS, total
from stack_cube.robot.control import next_targets
from stack_cube.robot.model import REST_POSE, ArmModel
from stack_cube.task import CONFIRM_STEPS, CONTROL_HZ, PHYSICS_HZ, Snapshot


class _Scene:
    """The SAPIEN objects inside one ManiSkill env, which still builds the scene and begins its episodes."""

    def __init__(self, task: TaskConfig, arm: ArmModel) -> None:
        settings: dict[str, Any] = task.flat() | {"robot_urdf": arm, "obs_mode": "state_dict"}
        self.env = cast(Any, gymnasium.make(ENV_ID, **settings).unwrapped)
        agent, self._physics, self._scene = self.env.agent, self.env.scene.px, self.env.scene.sub_scenes[0]
        self._robot, self._joints = agent.robot._objs[0], [joint._objs[0] for joint in agent.controller.joints]
        self._order = agent.controller.active_joint_indices.numpy()
        self.cameras = {name: sensor.camera._render_cameras[0] for name, sensor in self.env.scene.sensors.items()}

    def reset(self, seed: int | None = None) -> None:
        self.env.reset(seed=seed)
        # Randomising gives the cubes new bodies.
        self._red, self._green = self.env.red_cube._bodies[0], self.env.green_cube._bodies[0]
        fingers = self.env.agent.fingers
        self._partners = {finger._bodies[0]: row for row, finger in enumerate(fingers)} | {self._green: 2}
        self._sides = self.env.cube_sides_m[0].numpy()

    def drive(self, targets: list[float]) -> None:
        for joint, target in zip(self._joints, targets, strict=True):
            joint.set_drive_target(target)

    def advance(self, control_steps: int) -> None:
        for _ in range(control_steps * PHYSICS_HZ // CONTROL_HZ):
            self._physics.step()

    def read(self) -> np.ndarray:
        """The tensors of a `Snapshot` but for its targets, end to end."""
        forces = np.zeros((3, 3), np.float32)
        for contact in self._physics.get_contacts():
            first, second = contact.bodies
            other, sign = (first, PHYSICS_HZ) if second is self._red else (second, -PHYSICS_HZ)
            if (first is self._red or second is self._red) and other in self._partners:
                for point in contact.points:
                    forces[self._partners[other]] += sign * point.impulse
        red, joints = self._red.entity_pose, (self._robot.qpos[self._order], self._robot.qvel[self._order])
        cubes = red.p, red.q, self._red.linear_velocity, self._green.entity_pose.p
        return np.concatenate([*joints, *cubes, *forces, self._sides])

    def expose(self) -> None:
        self._scene.update_render()
        for camera in self.cameras.values():
            camera.take_picture()

    def develop(self, camera: str) -> Tensor:
        return self.env.as_sensed(torch.from_numpy(self.cameras[camera].get_picture("Color")[None, ..., :3].copy()))


class LeanEnvs(VecEnv):
    """On a CPU, ManiSkill holds one scene and spends most of a step on tiny tensors. This shares that cost.

    It has the same scenes, controller, rules and rewards. Observations are those of `obs_mode="rgb+state"`. An episode
    ends at the first success, which counts, and earns `success_bonus`, only if the tower stands a second later.
    """

    def __init__(self, task: TaskConfig, arm: ArmModel, success_bonus: float, count: int) -> None:
        self.num_envs, self._task, self._success_bonus = count, task, success_bonus
        self._scenes = [_Scene(task, arm) for _ in range(count)]
        self._kinematics = self._scenes[0].env.agent.kinematics
        self.configure(EPISODE_STEPS, pictures=True)

    def configure(self, episode_steps: int, pictures: bool) -> None:
        self._limit, self._pictures = episode_steps, pictures

    def reset(self, seed: int) -> Observation:
        for index, scene in enumerate(self._scenes):
            scene.reset(seed + index)
        self._targets = torch.tensor(REST_POSE).repeat(self.num_envs, 1)
        self._lengths, self._grasped = torch.zeros(self.num_envs), torch.zeros(self.num_envs, dtype=torch.bool)
        snapshot = self._snapshot(torch.arange(self.num_envs))
        self._angles = snapshot.joints
        return self._observe(torch.arange(self.num_envs), snapshot)

    def step(self, actions: Tensor) -> Step:
        everyone = torch.arange(self.num_envs)
        self._targets = next_targets(
            self._kinematics, self._task.control_mode, self._targets, self._angles, actions.cpu()
        )
        for scene, targets in zip(self._scenes, self._targets.tolist(), strict=True):
            scene.drive(targets)
            scene.advance(1)
        snapshot = self._snapshot(everyone)
        obs, self._angles = self._observe(everyone, snapshot), snapshot.joints.clone()
        self._lengths += 1
        self._grasped |= snapshot.grasping
        terminated, success = snapshot.success, self._confirm(snapshot.success)
        truncated = ~terminated & (self._lengths >= self._limit)
        terms = REWARDS[self._task.reward](snapshot)
        info = {"success": success, "grasped": self._grasped.clone()} | {
            f"reward/{name}": terms[name] for name in terms
        }
        ended, final_obs = (terminated | truncated).nonzero().squeeze(1), None
        if len(ended):
            final_obs = select(obs, ended)
            for name, group in self._restart(ended).items():
                obs[name][ended] = group
        return Step(obs, total(terms) + self._success_bonus * success, terminated, truncated, final_obs, info)

    def close(self) -> None:
        for scene in self._scenes:
            scene.env.close()

    def _confirm(self, claimed: Tensor) -> Tensor:
        rows, standing = claimed.nonzero().squeeze(1), claimed.clone()
        if len(rows):
            for row in rows.tolist():
                self._scenes[row].advance(CONFIRM_STEPS)
            standing[rows] = self._snapshot(rows).stacked
        return standing

    def _restart(self, rows: Tensor) -> Observation:
        for row in rows.tolist():
            self._scenes[row].reset()
        self._targets[rows], self._lengths[rows], self._grasped[rows] = torch.tensor(REST_POSE), 0, False
        snapshot = self._snapshot(rows)
        self._angles[rows] = snapshot.joints
        return self._observe(rows, snapshot)

    def _snapshot(self, rows: Tensor) -> Snapshot:
        readings = torch.from_numpy(np.array([self._scenes[row].read() for row in rows.tolist()], np.float32))
        joints, speeds, *cubes, fingers, between_cubes, sides = readings.split([6, 6, 7, 3, 3, 6, 3, 2], 1)
        red_pose, red_velocity, green = cubes
        forces = fingers.unflatten(1, (2, 3)), between_cubes
        return Snapshot(
            self._kinematics, joints, speeds, self._targets[rows], red_pose, red_velocity, green, *forces, sides
        )

    def _observe(self, rows: Tensor, snapshot: Snapshot) -> Observation:
        obs = {"state": snapshot.state(), "truth": snapshot.truth()}
        if self._pictures:
            scenes = [self._scenes[row] for row in rows.tolist()]
            for scene in scenes:
                scene.expose()
            obs |= {f"{name}_rgb": torch.cat([scene.develop(name) for scene in scenes]) for name in scenes[0].cameras}
        return obs
