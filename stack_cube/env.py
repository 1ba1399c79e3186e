"""`StackCubeSO101-v0`, for ManiSkill's CPU and GPU backends."""

from stack_cube.vulkan import require_vulkan

require_vulkan()

from pathlib import Path
from typing import Any

import numpy as np
import sapien
import torch
from mani_skill.envs.sapien_env import BaseEnv
from mani_skill.sensors.camera import CameraConfig
from mani_skill.utils import registration
from mani_skill.utils.structs.pose import Pose
from mani_skill.utils.structs.types import SceneConfig, SimConfig
from torch import Tensor

from common.errors import UserError
from stack_cube import ENV_ID, EPISODE_STEPS, cameras
from stack_cube.config import ControlMode, RewardName, TaskConfig
from stack_cube.rewards import REWARDS, total
from stack_cube.robot.agent import SO101
from stack_cube.robot.from_urdf import load_arm
from stack_cube.robot.model import REST_POSE, ArmModel
from stack_cube.task import CONTROL_HZ, CUBE_M, PHYSICS_HZ, Snapshot, spawn_cubes


class StackCubeEnv(BaseEnv):
    """The observation is a flat dict of batched tensors.

    `state` is what the arm knows of itself. `obs_mode="rgb"` adds `base_rgb` and `wrist_rgb`; `"state_dict"` adds
    `truth`, the cubes' poses, instead; and `"rgb+state"` adds all three. Other keyword arguments are ManiSkill's.
    """

    SUPPORTED_ROBOTS = ["so101"]  # noqa: RUF012
    SUPPORTED_OBS_MODES = ("rgb", "rgb+state", "state_dict")
    agent: SO101

    def __init__(
        self,
        robot_urdf: str | Path | ArmModel | None = None,
        control_mode: ControlMode = "top_down",
        image_size: int = 64,
        reward: RewardName = "staged",
        num_envs: int = 1,
        **kwargs: Any,
    ) -> None:
        self.task = TaskConfig(control_mode=control_mode, image_size=image_size, reward=reward)
        self._arm = load_arm(robot_urdf)
        if num_envs > 1 and not torch.cuda.is_available():
            raise UserError("ManiSkill needs a GPU for several envs in one; make several envs with num_envs=1 instead")
        kwargs.setdefault("sim_backend", "physx_cpu" if num_envs == 1 else "physx_cuda")
        kwargs.setdefault("render_backend", "cpu" if "cpu" in kwargs["sim_backend"] else "gpu")
        kwargs.setdefault("robot_uids", "so101")
        super().__init__(num_envs=num_envs, control_mode=control_mode, **kwargs)

    def snapshot(self) -> Snapshot:
        controller = self.agent.controller
        return Snapshot(
            kinematics=self.agent.kinematics,
            joints=controller.qpos,
            speeds=controller.qvel,
            targets=controller.targets,
            red_pose=self.red_cube.pose.raw_pose,
            red_velocity=self.red_cube.linear_velocity,
            green=self.green_cube.pose.p,
            finger_forces=self.agent.finger_forces(self.red_cube),
            cube_force=self.scene.get_pairwise_contact_forces(self.red_cube, self.green_cube),
        )

    def hold_still(self) -> None:
        """Let one control step pass with the targets as they are. It is not a step of the episode."""
        self._step_action(None)

    def evaluate(self) -> dict[str, Tensor]:
        # ManiSkill calls this first after every step and reset; the observation and the reward use the same snapshot.
        self._latest = scene = self.snapshot()
        return {"success": scene.success, "stacked": scene.stacked, "grasping": scene.grasping}

    def get_obs(self, info: dict[str, Any] | None = None, unflattened: bool = False) -> dict[str, Tensor]:
        scene = self.snapshot() if info is None else self._latest
        obs = {"state": scene.state()}
        if "state" in self.obs_mode:
            obs["truth"] = scene.truth()
        if "rgb" in self.obs_mode:
            obs |= {f"{name}_rgb": data["rgb"] for name, data in self._get_obs_sensor_data().items()}
        return obs

    def compute_dense_reward(self, obs: Any, action: Tensor, info: dict[str, Any]) -> Tensor:
        return total(REWARDS[self.task.reward](self._latest))

    compute_normalized_dense_reward = compute_dense_reward

    def _flatten_raw_obs(self, obs: Any) -> Any:
        return obs

    @property
    def _default_sim_config(self) -> SimConfig:
        # A body that sleeps reports no contacts. The default contact offset is as large as a cube.
        scene = SceneConfig(contact_offset=0.004, sleep_threshold=0.0, solver_position_iterations=15)
        return SimConfig(sim_freq=PHYSICS_HZ, control_freq=CONTROL_HZ, scene_config=scene)

    @property
    def _default_sensor_configs(self) -> list[CameraConfig]:
        return cameras.policy_cameras(self.task.image_size, self.agent.fingers[0])

    @property
    def _default_human_render_camera_configs(self) -> CameraConfig:
        return cameras.wide_camera()

    def _load_agent(self, options: dict[str, Any]) -> None:
        self.agent = SO101(self.scene, CONTROL_HZ, self._control_mode, initial_pose=sapien.Pose(), arm=self._arm)

    def _load_scene(self, options: dict[str, Any]) -> None:
        rough = sapien.physx.PhysxMaterial(static_friction=2.0, dynamic_friction=1.5, restitution=0.0)
        cube = (CUBE_M / 2,) * 3
        self.table = self._box((0.6, 0.7, 0.02), (0.3, 0.28, 0.25), (0.2, 0, -0.02), None).build_static("table")
        self.red_cube = self._box(cube, (0.85, 0.02, 0.02), (0.2, -0.05, 0.1), rough).build("red_cube")
        self.green_cube = self._box(cube, (0.02, 0.7, 0.04), (0.2, 0.05, 0.1), rough).build("green_cube")

    def _box(self, half_size: Any, colour: Any, position: Any, material: Any) -> Any:
        builder = self.scene.create_actor_builder()
        builder.add_box_collision(half_size=half_size, material=material)
        builder.add_box_visual(half_size=half_size, material=sapien.render.RenderMaterial(base_color=[*colour, 1]))
        builder.initial_pose = sapien.Pose(position)
        return builder

    def _load_lighting(self, options: dict[str, Any]) -> None:
        self.scene.set_ambient_light([0.18, 0.18, 0.18])
        self.scene.add_directional_light([-0.45, -0.2, -1], [0.75, 0.75, 0.75])
        self.scene.add_directional_light([-0.2, 1, -0.3], [0.3, 0.3, 0.3])

    def _initialize_episode(self, env_idx: Tensor, options: dict[str, Any]) -> None:
        # Each env's own generator, and never torch's global one, which a policy's sampling also draws from.
        drawn = [spawn_cubes(rng) for rng in self._batched_episode_rng[env_idx].rngs]
        poses = torch.tensor(np.array(drawn), dtype=torch.float32, device=self.device)
        self.red_cube.set_pose(Pose.create(poses[:, 0]))
        self.green_cube.set_pose(Pose.create(poses[:, 1]))
        rest = poses.new_tensor(REST_POSE).repeat(len(env_idx), 1)
        self.agent.reset(rest)
        self.agent.controller.hold(env_idx.to(self.device), rest)


registration.register(ENV_ID, StackCubeEnv, max_episode_steps=EPISODE_STEPS)
