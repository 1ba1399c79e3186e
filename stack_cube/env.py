"""`StackCubeSO101-v0`, for ManiSkill's CPU and GPU backends."""

from stack_cube.sim.vulkan import require_gpu_rendering, require_vulkan

require_vulkan()

from pathlib import Path
from typing import Any, ClassVar

import gymnasium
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
from stack_cube.assets.arm_model import JOINTS, REST_POSE, ArmModel
from stack_cube.assets.from_urdf import load_arm
from stack_cube.config import ENV_ID, EPISODE_STEPS, ControlMode, RewardName, TaskConfig
from stack_cube.sim import cameras, cpu_scene, randomization
from stack_cube.sim.agent import SO101
from stack_cube.sim.camera_observation import CameraObservation
from stack_cube.sim.gpu_physics import require_gpu_physics
from stack_cube.sim.scene import add_lights, cube_builder, separate_table_materials, table_builder
from stack_cube.task.camera_views import POLICY_VIEWS, View
from stack_cube.task.rewards import REWARDS, total
from stack_cube.task.rules import CONTROL_HZ, CUBE_M, PHYSICS_HZ, SPAWN_GAP_M, Snapshot, spawn_cubes


class StackCubeEnv(BaseEnv):
    """The observation is a flat dict of batched tensors.

    `state` is what the arm knows of itself. `obs_mode="rgb"` adds `base_rgb` and `wrist_rgb`; `"state_dict"` adds
    `truth`, the cubes' poses, instead; and `"rgb+state"` adds all three. Other keyword arguments are ManiSkill's.
    With `randomize`, each episode on the CPU differs. On the GPU each env does, by the latest reset's seed.
    """

    SUPPORTED_ROBOTS = ["so101"]  # noqa: RUF012
    SUPPORTED_OBS_MODES = ("rgb", "rgb+state", "state_dict")
    views: ClassVar[dict[str, View]] = POLICY_VIEWS
    """The policy's cameras, by name."""
    expert: ClassVar[Any] = None
    """What `--teacher scripted` imitates, as a subclass of `stack_cube.models.expert.Expert`. Default: that one."""
    spawn_gap_m: ClassVar[float] = SPAWN_GAP_M
    """The least distance between the red cube and its target at the start."""
    agent: SO101
    latest: Snapshot
    """The scene after the latest step."""
    _terms: dict[str, Tensor]

    def __init__(
        self,
        robot_urdf: str | Path | ArmModel | None = None,
        control_mode: ControlMode = "top_down",
        image_size: int = 64,
        reward: RewardName = "staged",
        randomize: bool = False,
        num_envs: int = 1,
        **kwargs: Any,
    ) -> None:
        self.task = TaskConfig(control_mode=control_mode, image_size=image_size, reward=reward, randomize=randomize)
        self._arm = load_arm(robot_urdf)
        if num_envs > 1 and not torch.cuda.is_available():
            raise UserError("ManiSkill needs a GPU for several envs in one; make several envs with num_envs=1 instead")
        # Each rank of a run has its own GPU.
        gpu = f":{torch.cuda.current_device()}" if num_envs > 1 and torch.cuda.current_device() else ""
        kwargs.setdefault("sim_backend", "physx_cpu" if num_envs == 1 else f"physx_cuda{gpu}")
        kwargs.setdefault("render_backend", "cpu" if "cpu" in kwargs["sim_backend"] else f"gpu{gpu}")
        kwargs.setdefault("robot_uids", "so101")
        if kwargs["sim_backend"].startswith("physx_cuda"):
            require_gpu_physics()
            renderer, colon, index = str(kwargs["render_backend"]).partition(":")
            if renderer in ("gpu", "cuda", "sapien_cuda"):
                require_gpu_rendering(f"cuda{colon}{index}")
        self._seeds_when_built: list[int] | None = None
        super().__init__(num_envs=num_envs, control_mode=control_mode, **kwargs)
        if "rgb" in self.obs_mode:
            self._init_raw_obs: dict[str, Tensor] = CameraObservation(self._init_raw_obs)

    def reset(self, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        options = options or {}
        if seed is not None:
            seeds = np.ravel(seed).tolist()
            gymnasium.Env.reset(self, seed=seeds[0])  # ManiSkill leaves Gymnasium's `np_random` unseeded.
            if self._seeds_when_built not in (None, seeds) and "env_idx" not in options:
                options = options | {"reconfigure": True}
        result = super().reset(seed=seed, options=options)
        if self._varies_only_when_built and result[1]["reconfigure"]:
            self._seeds_when_built = [] if seed is None else seeds
        return result

    def set_state_dict(self, state: dict[str, Any], env_idx: Tensor | None = None) -> None:
        """Restore the bodies, and the controller's targets too, which ManiSkill saves but leaves to the task."""
        super().set_state_dict(state, env_idx)
        if "controller" in state:
            self._set_targets(state["controller"]["targets"], env_idx)

    def set_state(self, state: Any, env_idx: Tensor | None = None) -> None:
        super().set_state(state, env_idx)
        self._set_targets(state[:, -len(JOINTS) :], env_idx)

    def snapshot(self) -> Snapshot:
        if self.gpu_sim_enabled:
            return self.batched_snapshot()
        return cpu_scene.snapshot([self.cpu_scene], self.agent.controller.targets)

    def batched_snapshot(self) -> Snapshot:
        """Read the scene through ManiSkill's accessors, which serve both backends."""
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
            cube_force=self.agent.contact_force(self.red_cube, self.green_cube),
            sides=self.cube_sides_m,
        )

    def reward_terms(self) -> dict[str, Tensor]:
        """The named reward terms of the latest step."""
        self._terms = self._terms or REWARDS[self.task.reward](self.latest)
        return self._terms

    def as_sensed(self, pictures: Tensor) -> Tensor:
        """Add sensor noise to rendered images, if the task is randomised."""
        return randomization.add_noise(pictures, self._generator) if self.task.randomize else pictures

    def hold_still(self) -> None:
        """Let one control step pass with the targets as they are. It is not a step of the episode."""
        self._step_action(None)

    def overrides(self, *methods: str) -> bool:
        """Whether this is a subclass with its own version of one of `methods`."""
        return any(getattr(type(self), method) is not getattr(StackCubeEnv, method) for method in methods)

    def lasting_success(self, info: dict[str, Tensor]) -> Tensor:
        """What must still hold once the arm has been still for a second after a success."""
        return info["success" if self.overrides("evaluate") else "stacked"]

    def build_target(self) -> tuple[Any, float]:
        """The actor that the red cube goes to, and the thickness of the part on which it should rest."""
        return cube_builder(self.scene, "green_cube").build("green_cube"), CUBE_M

    def get_info(self) -> dict[str, Any]:
        # ManiSkill calls this first after every step and reset; the observation and the reward use the same snapshot.
        if self.overrides("evaluate"):
            self.latest, self._terms = self.snapshot(), {}
        return super().get_info()

    def evaluate(self) -> dict[str, Tensor]:
        self.latest = scene = self.snapshot()
        self._terms = {}
        return {"success": scene.success, "stacked": scene.stacked, "grasping": scene.grasping}

    def get_obs(self, info: dict[str, Any] | None = None, unflattened: bool = False) -> dict[str, Tensor]:
        scene = self.snapshot() if info is None else self.latest
        draws_on_cpu = "rgb" in self.obs_mode and not self.gpu_sim_enabled
        if draws_on_cpu:
            # The driver has a thread of its own, which draws while this one works out the reward and the state.
            self.cpu_scene.start_render()
            self.reward_terms()
        obs = {"state": scene.state()}
        if "state" in self.obs_mode:
            obs["truth"] = scene.truth()
        if draws_on_cpu:
            obs |= self.cpu_scene.read_images()
        elif "rgb" in self.obs_mode:
            obs |= {f"{name}_rgb": self.as_sensed(data["rgb"]) for name, data in self._get_obs_sensor_data().items()}
        return CameraObservation(obs) if "rgb" in self.obs_mode else obs

    def compute_dense_reward(self, obs: Any, action: Tensor, info: dict[str, Any]) -> Tensor:
        return total(self.reward_terms())

    def compute_normalized_dense_reward(self, obs: Any, action: Tensor, info: dict[str, Any]) -> Tensor:
        return self.compute_dense_reward(obs, action, info)

    def _flatten_raw_obs(self, obs: Any) -> Any:
        return obs

    def _set_targets(self, targets: Any, env_idx: Tensor | None) -> None:
        rows = torch.arange(self.num_envs) if env_idx is None else torch.as_tensor(env_idx)
        joints = torch.as_tensor(targets, dtype=torch.float32, device=self.device).expand(len(rows), -1)
        self.agent.controller.hold(rows.to(self.device), joints)
        if self.gpu_sim_enabled:
            self.scene.px.gpu_apply_articulation_target_position()

    @property
    def _varies_only_when_built(self) -> bool:
        """The GPU backend cannot change a scene that is built, so a reset with a new seed rebuilds it."""
        return self.task.randomize and self.gpu_sim_enabled

    @property
    def _default_sim_config(self) -> SimConfig:
        # A body that sleeps reports no contacts. The default contact offset is as large as a cube.
        scene = SceneConfig(contact_offset=0.004, sleep_threshold=0.0, solver_position_iterations=15)
        return SimConfig(sim_freq=PHYSICS_HZ, control_freq=CONTROL_HZ, scene_config=scene)

    @property
    def _default_sensor_configs(self) -> list[CameraConfig]:
        return cameras.policy_cameras(self.views, self.task.image_size, self.agent.fingers[0])

    @property
    def _default_human_render_camera_configs(self) -> CameraConfig:
        return cameras.wide_camera()

    def _load_agent(self, options: dict[str, Any]) -> None:
        self.agent = SO101(self.scene, CONTROL_HZ, self._control_mode, initial_pose=sapien.Pose(), arm=self._arm)

    def _load_scene(self, options: dict[str, Any]) -> None:
        self.table = table_builder(self.scene).build_static("table")
        self.red_cube = cube_builder(self.scene, "red_cube").build("red_cube")
        self.green_cube, thickness_m = self.build_target()
        self.cube_sides_m = torch.tensor([CUBE_M, thickness_m], device=self.device).repeat(self.num_envs, 1)
        self._generator = torch.Generator(self.device)
        if self.task.randomize:
            separate_table_materials(self.table)
            self._randomize_cubes()

    def _load_lighting(self, options: dict[str, Any]) -> None:
        add_lights(self.scene)

    def _after_reconfigure(self, options: dict[str, Any]) -> None:
        if self.task.randomize:
            self._randomize_visuals()
        if not self.gpu_sim_enabled:  # A reset to a saved state does not initialise an episode.
            self.cpu_scene = cpu_scene.CpuScene(self)

    def _randomize_cubes(self) -> None:
        cubes = [self.red_cube] if self.overrides("build_target") else [self.red_cube, self.green_cube]
        rngs = self._batched_episode_rng.rngs
        sides_m = [[randomization.randomize_cube(cube, index, rng) for cube in cubes] for index, rng in enumerate(rngs)]
        self.cube_sides_m = torch.cat([self.cube_sides_m.new_tensor(sides_m), self.cube_sides_m[:, len(cubes) :]], 1)

    def _randomize_visuals(self) -> None:
        for index, rng in enumerate(self._batched_episode_rng.rngs):
            randomization.randomize_visuals(self.scene.sub_scenes[index], self.table._objs[index], rng)
            for camera in self._sensors.values():
                randomization.randomize_camera(camera, index, rng)

    def _end_contacts(self) -> None:
        """Part the cubes and step once. SAPIEN would otherwise report the last episode's contacts after a reset."""
        self.red_cube.set_pose(sapien.Pose((0, 0, 2)))
        self.green_cube.set_pose(sapien.Pose((0, 0, 3)))
        self.scene.px.step()
        self._clear_sim_state()

    def _initialize_episode(self, env_idx: Tensor, options: dict[str, Any]) -> None:
        if self.gpu_sim_enabled:
            # A physics step would move the envs that are not being reset, too.
            self.agent.forget_contacts(torch.as_tensor(env_idx, device=self.device))
        else:
            self._end_contacts()
            if self.task.randomize:
                self._randomize_cubes()
                self._randomize_visuals()
            self.cpu_scene = cpu_scene.CpuScene(self)
        # The env's own generator, and never torch's global one, which a policy's sampling also draws from.
        self._generator.manual_seed(int(self._episode_rng.randint(2**31)))
        poses = spawn_cubes(self.cube_sides_m[env_idx], self._generator, self.spawn_gap_m)
        self.red_cube.set_pose(Pose.create(poses[:, 0]))
        self.green_cube.set_pose(Pose.create(poses[:, 1]))
        rest = poses.new_tensor(REST_POSE).repeat(len(env_idx), 1)
        self.agent.reset(rest)
        self.agent.controller.hold(env_idx.to(self.device), rest)


registration.register(ENV_ID, StackCubeEnv, max_episode_steps=EPISODE_STEPS)
