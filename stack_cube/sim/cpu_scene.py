"""Direct access to the SAPIEN objects of an env on the CPU backend, without ManiSkill's batch of one around each."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from stack_cube.task.rules import CONTROL_HZ, PHYSICS_HZ, Snapshot
from stack_cube.task.start_states import Start

_CLOSING_STEPS, _MOVED_M = 4, 0.004


class CpuScene:
    """One env's bodies and cameras. Make one for each episode, since randomising gives the objects new bodies."""

    def __init__(self, env: Any) -> None:
        self.env, agent = env, env.agent
        self._physics, self._scene = env.scene.px, env.scene.sub_scenes[0]
        self._robot, self._order = agent.robot._objs[0], agent.controller.active_joint_indices.numpy()
        self.joints = [joint._objs[0] for joint in agent.controller.joints]
        self._cameras = {name: sensor.camera._render_cameras[0] for name, sensor in env.scene.sensors.items()}
        self._object, self._target = env.red_cube._bodies[0], env.green_cube._bodies[0]
        self._thicknesses = env.thicknesses_m[0].numpy()
        pairs = [(finger._bodies[0], body) for body in (self._object, self._target) for finger in agent.fingers]
        pairs += [(support, self._object) for support in (self._target, env.table._bodies[0])]
        self._force_rows = {pair: row for row, pair in enumerate(pairs)}

    def drive(self, targets: list[float]) -> None:
        for joint, target in zip(self.joints, targets, strict=True):
            joint.set_drive_target(target)

    def advance(self, control_steps: int) -> None:
        self.step_physics(control_steps * PHYSICS_HZ // CONTROL_HZ)

    def step_physics(self, steps: int) -> None:
        for _ in range(steps):
            self._physics.step()

    @property
    def target_quaternion(self) -> np.ndarray:
        return self._target.entity_pose.q

    def place(self, angles: np.ndarray, target_yaw: float) -> None:
        """Put the arm at `angles`, and turn the target where it lies."""
        self._robot.qpos = angles[self._order.argsort()]
        _move(self._target, self._target.entity_pose.p, target_yaw)

    def shorten_the_way(self, share: float, object_yaw: float) -> None:
        """Turn the object where it lies, and bring the target nearer until only `share` of the way is left."""
        origin, target = self._object.entity_pose.p, self._target.entity_pose
        _move(self._object, origin, object_yaw)
        self._target.entity_pose = type(target)(target.p + (1 - share) * (origin - target.p) * (1, 1, 0), target.q)

    def start_from(self, start: Start) -> bool:
        """Go to a start state. Returns False if the hand disturbed something, or does not hold what it should."""
        self._robot.qpos = start.joints.numpy()[self._order.argsort()]
        _move(self._object, start.object_position, start.object_yaw)
        self.env.agent.controller.set_state({"targets": start.targets[None]})
        wanted = np.array([start.object_position, self._target.entity_pose.p])
        self._object.disable_gravity = True
        self.advance(_CLOSING_STEPS if start.held else 1)
        self._object.disable_gravity = False
        moved_m = np.linalg.norm(wanted - [self._object.entity_pose.p, self._target.entity_pose.p], axis=1).max()
        return moved_m < _MOVED_M and bool(read_scenes([self], start.targets[None]).grasping) == start.held

    def read(self) -> np.ndarray:
        """Read the fields of a `Snapshot`, except its targets, into one flat array."""
        forces = np.zeros((len(self._force_rows), 3), np.float32)
        for contact in self._physics.get_contacts():
            first, second = contact.bodies
            for pair, rate in (((first, second), PHYSICS_HZ), ((second, first), -PHYSICS_HZ)):
                if pair in self._force_rows and (points := contact.points):
                    forces[self._force_rows[pair]] += rate * np.array([point.impulse for point in points]).sum(0)
        pose, joints = self._object.entity_pose, (self._robot.qpos[self._order], self._robot.qvel[self._order])
        bodies = pose.p, pose.q, self._object.linear_velocity, self._target.entity_pose.p
        return np.concatenate([*joints, *bodies, *forces, self._thicknesses])

    def start_render(self) -> None:
        self._scene.update_render()
        for camera in self._cameras.values():
            camera.take_picture()

    def read_images(self) -> dict[str, Tensor]:
        return {
            f"{name}_rgb": self.env.as_sensed(torch.from_numpy(camera.get_picture("Color")[None, ..., :3].copy()))
            for name, camera in self._cameras.items()
        }


def _move(body: Any, position: np.ndarray, yaw: float) -> None:
    body.entity_pose = type(body.entity_pose)(position, Rotation.from_euler("z", yaw).as_quat(scalar_first=True))


def read_scenes(scenes: Sequence[CpuScene], targets: Tensor) -> Snapshot:
    readings = torch.from_numpy(np.array([scene.read() for scene in scenes], np.float32))
    parts = readings.split([6, 6, 7, 3, 3, 6, 6, 3, 3, 2], 1)
    joints, speeds, pose, velocity, target, on_object, on_target, support, table, thicknesses = parts
    forces, env = (on_object.view(-1, 2, 3), on_target.view(-1, 2, 3), support, table), scenes[0].env
    arm_and_objects = joints, speeds, targets, pose, velocity, target
    return Snapshot(env.agent.kinematics, env.task.object, *arm_and_objects, *forces, thicknesses)
