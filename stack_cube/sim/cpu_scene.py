"""Direct access to the SAPIEN objects of an env on the CPU backend, without ManiSkill's batch of one around each."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stack_cube.task.rules import CONTROL_HZ, PHYSICS_HZ, Snapshot


class CpuScene:
    """One env's bodies and cameras. Make one for each episode, since randomising gives the cubes new bodies."""

    def __init__(self, env: Any) -> None:
        self.env, agent = env, env.agent
        self._physics, self._scene = env.scene.px, env.scene.sub_scenes[0]
        self._robot, self._order = agent.robot._objs[0], agent.controller.active_joint_indices.numpy()
        self._cameras = {name: sensor.camera._render_cameras[0] for name, sensor in env.scene.sensors.items()}
        self._red, self._green = env.red_cube._bodies[0], env.green_cube._bodies[0]
        self._partners = {finger._bodies[0]: row for row, finger in enumerate(agent.fingers)} | {self._green: 2}
        self._sides = env.cube_sides_m[0].numpy()

    def advance(self, control_steps: int, red_floats: bool = False) -> None:
        self._red.disable_gravity = red_floats
        for _ in range(control_steps * PHYSICS_HZ // CONTROL_HZ):
            self._physics.step()
        self._red.disable_gravity = False

    def place(self, joints: np.ndarray, red_position: np.ndarray, red_quaternion: np.ndarray) -> None:
        """Put the arm at the angles `joints` [6], and the red cube at a pose."""
        self._robot.qpos = joints[self._order.argsort()]
        self._red.entity_pose = type(self._red.entity_pose)(red_position, red_quaternion)

    def read(self) -> np.ndarray:
        """Read the fields of a `Snapshot`, except its targets, into one flat array."""
        forces = np.zeros((3, 3), np.float32)
        for contact in self._physics.get_contacts():
            first, second = contact.bodies
            other, sign = (first, PHYSICS_HZ) if second is self._red else (second, -PHYSICS_HZ)
            if (first is self._red or second is self._red) and other in self._partners and (points := contact.points):
                forces[self._partners[other]] += sign * np.array([point.impulse for point in points]).sum(0)
        red, joints = self._red.entity_pose, (self._robot.qpos[self._order], self._robot.qvel[self._order])
        cubes = red.p, red.q, self._red.linear_velocity, self._green.entity_pose.p
        return np.concatenate([*joints, *cubes, *forces, self._sides])

    def start_render(self) -> None:
        self._scene.update_render()
        for camera in self._cameras.values():
            camera.take_picture()

    def read_images(self) -> dict[str, Tensor]:
        return {
            f"{name}_rgb": self.env.as_sensed(torch.from_numpy(camera.get_picture("Color")[None, ..., :3].copy()))
            for name, camera in self._cameras.items()
        }


def snapshot(scenes: Sequence[CpuScene], targets: Tensor) -> Snapshot:
    readings = torch.from_numpy(np.array([scene.read() for scene in scenes], np.float32))
    joints, speeds, *cubes, fingers, between_cubes, sides = readings.split([6, 6, 7, 3, 3, 6, 3, 2], 1)
    red_pose, red_velocity, green = cubes
    forces = fingers.view(-1, 2, 3), between_cubes
    kinematics = scenes[0].env.agent.kinematics
    return Snapshot(kinematics, joints, speeds, targets, red_pose, red_velocity, green, *forces, sides)
