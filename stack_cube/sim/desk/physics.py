"""Arms with the STS3215 servo's faults, and their cubes, in PhysX."""

from stack_cube.sim.vulkan import require_vulkan

require_vulkan()

import numpy as np
import sapien
import torch

from stack_cube.assets.arm_model import JOINTS, ArmModel
from stack_cube.assets.chain import HAND, Chain
from stack_cube.task.rig import Rig
from stack_cube.task.rules import CONTROL_HZ, PHYSICS_HZ, spawn_cubes

# The servo as its makers model it, and as owners have measured it.
_GAIN_NM_PER_RAD, _DAMPING, _ARMATURE, _FRICTION_NM = (8.0, 19.0), 0.6, 0.028, (0.03, 0.07)
_TORQUE_NM, _GRIPPER_TORQUE_NM, _SPEED_RAD_S, _BACKLASH_DEG = (2.9, 3.4), (1.4, 1.7), 5.2, (0.5, 1.5)
_SLIDING_RAD_S = 0.03
"""Friction builds up over this speed, which keeps its explicit integration stable."""
_SUBSTEPS = PHYSICS_HZ // CONTROL_HZ
_DELAY_ERROR_S, _QUEUE_STEPS = 0.03, 8
_CUBE_SIZE, _CUBE_MASS, _FRICTION = (0.9, 1.1), (0.5, 1.5), (0.6, 1.2)


class DeskPhysics:
    """N scenes. Each reset draws the servos, the delay and the cubes anew."""

    def __init__(self, rig: Rig, arm: ArmModel, count: int) -> None:
        self._rig, hand = rig, Chain(arm).links[HAND:]
        sapien.physx.set_shape_config(contact_offset=0.004)
        sapien.physx.set_body_config(solver_position_iterations=15, sleep_threshold=0.0)
        self._worlds = [_World(arm, hand) for _ in range(count)]
        self._gains, self._friction, self._play, self._limits, self._motors = np.ones((5, count, 6))
        self._queue, self._delays = np.zeros((count, _QUEUE_STEPS, 6)), np.zeros(count, int)
        self.at_torque_limit = np.zeros(count, bool)

    def reset(self, row: int, angles: np.ndarray, rng: np.random.Generator) -> None:
        rig = self._rig
        self._gains[row] = rng.uniform(*_GAIN_NM_PER_RAD) * rig.joints.gain_nm_per_rad / Rig().joints.gain_nm_per_rad
        self._friction[row], self._play[row] = rng.uniform(*_FRICTION_NM, 6), np.radians(rng.uniform(*_BACKLASH_DEG, 6))
        self._limits[row] = [*rng.uniform(*_TORQUE_NM, 5), rng.uniform(*_GRIPPER_TORQUE_NM)]
        self._delays[row] = max(round(PHYSICS_HZ * (rig.delays.command_s + _DELAY_ERROR_S * rng.uniform(-1, 1))), 0)
        self._queue[row] = self._motors[row] = angles
        sides = rig.cubes.side_m * rng.uniform(*_CUBE_SIZE, 2)
        generator = torch.Generator().manual_seed(int(rng.integers(2**31)))
        poses = spawn_cubes(torch.tensor(sides[None]).float(), generator)[0].numpy()
        world = self._worlds[row]
        world.reset_arm(angles, self._gains[row], self._limits[row])
        world.replace_cubes(poses, sides, rig.cubes.mass_kg * rng.uniform(*_CUBE_MASS, 2), rng.uniform(*_FRICTION))

    def step(self, commands: np.ndarray, rows: np.ndarray) -> None:
        """Send the servos of `rows` their commands, and let a control step pass for those scenes."""
        worlds = [self._worlds[row] for row in rows]
        self._queue[rows] = np.concatenate([commands[:, None], self._queue[rows, :-1]], 1)
        for substep in range(_SUBSTEPS):
            arrived = self._queue[rows, (self._delays[rows] - substep + _SUBSTEPS - 1) // _SUBSTEPS]
            self._motors[rows] += (arrived - self._motors[rows]).clip(*np.array([-1, 1]) * _SPEED_RAD_S / PHYSICS_HZ)
            angles, speeds = np.array([(world.robot.qpos, world.robot.qvel) for world in worlds]).swapaxes(0, 1)
            # Within the gears' play, the motor puts no torque on the link.
            error, half_play = self._motors[rows] - angles, self._play[rows] / 2
            error -= error.clip(-half_play, half_play)
            friction = -self._friction[rows] * np.tanh(speeds / _SLIDING_RAD_S)
            for world, targets, torques in zip(worlds, (angles + error).tolist(), friction, strict=True):
                world.step(targets, torques)
        self.at_torque_limit[rows] = (self._gains[rows] * np.abs(error) >= self._limits[rows]).any(1)

    def scenes(self, rows: np.ndarray) -> np.ndarray:
        return np.array([self._worlds[row].scene() for row in rows])

    def hand_touches_a_cube(self, row: int) -> bool:
        return self._worlds[row].hand_touches_a_cube()


class _World:
    def __init__(self, arm: ArmModel, hand: list[str]) -> None:
        self._scene = sapien.Scene()
        self._scene.timestep, self._physics = 1 / PHYSICS_HZ, self._scene.physx_system
        loader = self._scene.create_urdf_loader()
        loader.set_material(0.8, 0.8, 0.0)
        # A printed finger touches a cube over a few millimetres, which resists twisting a little.
        loader.set_min_patch_radius(0.004)
        builder = loader.load_file_as_articulation_builder(str(arm.urdf_path))
        for link in builder.link_builders:
            link.visual_records = []
        self.robot = builder.build(fix_root_link=True)
        self._joints = self.robot.active_joints
        assert tuple(joint.name for joint in self._joints) == JOINTS
        self._hand = [link for link in self.robot.links if link.name in hand]
        table = self._scene.create_actor_builder()
        table.add_box_collision(sapien.Pose((0.2, 0, -0.05)), (1, 1, 0.05), sapien.physx.PhysxMaterial(0.8, 0.8, 0))
        table.build_static()
        self._cubes: list[sapien.Entity] = []

    def reset_arm(self, angles: np.ndarray, gains: np.ndarray, limits: np.ndarray) -> None:
        self.robot.qpos, self.robot.qvel = angles, np.zeros(6)
        for joint, gain, limit in zip(self._joints, gains, limits, strict=True):
            joint.set_drive_properties(gain, _DAMPING, limit)
            joint.set_friction(0.0)
            joint.set_armature([_ARMATURE])

    def replace_cubes(self, poses: np.ndarray, sides: np.ndarray, masses: np.ndarray, friction: float) -> None:
        for cube in self._cubes:
            self._scene.remove_entity(cube)
        self._cubes, self._sides = [], sides
        for pose, side, mass in zip(poses, sides, masses, strict=True):
            builder, material = self._scene.create_actor_builder(), sapien.physx.PhysxMaterial(friction, friction, 0)
            builder.add_box_collision(half_size=(side / 2,) * 3, material=material, density=mass / side**3)
            builder.initial_pose = sapien.Pose(pose[:3], pose[3:])
            self._cubes.append(builder.build())

    def step(self, targets: list[float], torques: np.ndarray) -> None:
        for joint, target in zip(self._joints, targets, strict=True):
            joint.set_drive_target(target)
        self.robot.qf = torques
        self._physics.step()

    def scene(self) -> np.ndarray:
        red, green = (cube.pose for cube in self._cubes)
        return np.concatenate([self.robot.qpos, red.p, red.q, self._sides[:1], green.p, green.q, self._sides[1:]])

    def hand_touches_a_cube(self) -> bool:
        return any(
            any(body in self._hand for body in contact.bodies)
            and any(body.entity in self._cubes for body in contact.bodies)
            and any(point.separation < 2e-4 for point in contact.points)
            for contact in self._physics.get_contacts()
        )
