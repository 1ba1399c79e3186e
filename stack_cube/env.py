"""The arm's env for any task, on ManiSkill's CPU and GPU backends."""

from stack_cube.sim.vulkan import require_gpu_rendering, require_vulkan

require_vulkan()

from functools import cached_property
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
from stack_cube.assets.object_files import load_objects
from stack_cube.assets.object_model import ObjectModel
from stack_cube.config import ENV_ID, EPISODE_STEPS, ControlMode, RewardName, TaskConfig
from stack_cube.sim import cameras, randomization
from stack_cube.sim.agent import SO101
from stack_cube.sim.camera_observation import CameraObservation
from stack_cube.sim.gpu_physics import require_gpu_physics
from stack_cube.sim.scene import add_lights, object_builder, separate_table_materials, table_builder
from stack_cube.task.base import TASKS, Task, total
from stack_cube.task.camera_views import POLICY_VIEWS, View
from stack_cube.task.rules import CONFIRM_STEPS, CONTROL_HZ, PHYSICS_HZ, Snapshot, spawn_cubes


class StackCubeEnv(BaseEnv):
    """The arm, a table, and a `task`'s object and target, whose actors are `red_cube` and `green_cube`.

    `object` and `target` replace the task's own, each with a cube of some colour, or with a mesh or URDF file.

    The observation is a flat dict of batched tensors. `state` is what the arm knows of itself. `obs_mode="rgb"` adds
    `base_rgb` and `wrist_rgb`; `"state_dict"` adds `truth`, the objects' poses, instead; and `"rgb+state"` adds all
    three. Other keyword arguments are ManiSkill's.
    With `randomize`, each episode on the CPU differs. On the GPU each env does, by the latest reset's seed.
    """

    SUPPORTED_ROBOTS = ["so101"]  # noqa: RUF012
    SUPPORTED_OBS_MODES = ("rgb", "rgb+state", "state_dict")
    views: ClassVar[dict[str, View]] = POLICY_VIEWS
    """The policy's cameras, by name."""
    agent: SO101

    def __init__(
        self,
        robot_urdf: str | Path | ArmModel | None = None,
        control_mode: ControlMode = "top_down",
        image_size: int = 64,
        reward: RewardName = "staged",
        randomize: bool = False,
        num_envs: int = 1,
        task: str | type[Task] = "stack",
        object: str | Path | ObjectModel | None = None,
        target: str | Path | ObjectModel | None = None,
        **kwargs: Any,
    ) -> None:
        self.settings = TaskConfig(control_mode=control_mode, image_size=image_size, reward=reward, randomize=randomize)
        objects = load_objects(object=object, target=target)
        self.task = (TASKS[task] if isinstance(task, str) else task)(self.settings, **objects)
        self._success_rule = self.task.success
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

    @cached_property
    def expert(self) -> Any:
        """What `--teacher scripted` imitates: a subclass of `stack_cube.models.expert.Expert`. Default: the task's."""
        return self.task.expert

    @cached_property
    def spawn_gap_m(self) -> float:
        """The least distance between the object and the target at the start. Default: the task's."""
        return self.task.spawn_gap_m

    @cached_property
    def latest(self) -> Snapshot:
        """The scene after the latest step."""
        return self.snapshot()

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
        """Read the scene as it is now."""
        controller = self.agent.controller
        return Snapshot(
            kinematics=self.agent.kinematics,
            object_model=self.task.object,
            joints=controller.qpos,
            speeds=controller.qvel,
            targets=controller.targets,
            object_pose=self.red_cube.pose.raw_pose,
            object_velocity=self.red_cube.linear_velocity,
            target_position=self.green_cube.pose.p,
            finger_forces=self.agent.finger_forces(self.red_cube),
            target_finger_forces=self.agent.finger_forces(self.green_cube),
            support_force=self.agent.contact_force(self.green_cube, self.red_cube),
            table_force=self.agent.contact_force(self.table, self.red_cube),
            thicknesses=self.thicknesses_m,
        )

    def reward_terms(self) -> dict[str, Tensor]:
        """The named reward terms of the latest step."""
        return self.task.reward_terms(self.latest)

    def as_sensed(self, pictures: Tensor) -> Tensor:
        """Add sensor noise to rendered images, if the task is randomised."""
        return randomization.add_noise(pictures, self._generator) if self.settings.randomize else pictures

    def hold_still(self) -> None:
        """Let one control step pass with the targets as they are. It is not a step of the episode."""
        self._step_action(None)

    def confirm_success(self) -> dict[str, Tensor]:
        """Hold the arm still for a second. Returns the info then, whose `success` says whether a success lasted."""
        for _ in range(CONFIRM_STEPS):
            self.hold_still()
        info = self.get_info()
        return info | {"success": self.lasting_success(info)}

    def lasting_success(self, info: dict[str, Tensor]) -> Tensor:
        """What must still hold once the arm has been still for a second after a success."""
        # Ask `evaluate`, since a subclass may have its own.
        self._success_rule = self.task.lasting_success
        success, self._success_rule = self.evaluate()["success"], self.task.success
        return success

    def build_target(self) -> tuple[Any, float]:
        """The actor that the object goes to, and the thickness of the part on which it should rest."""
        return self._build(self.task.target), self.task.target.thickness_m

    def get_info(self) -> dict[str, Any]:
        # ManiSkill calls this first after every step and reset; the observation and the reward use the same snapshot.
        self.__dict__.pop("latest", None)
        return super().get_info()

    def evaluate(self) -> dict[str, Tensor]:
        self.__dict__.pop("latest", None)
        state = self.latest
        info = {"success": self._success_rule(state), "fail": self.task.failure(state)}
        measures = {f"measure/{name}": values for name, values in self.task.measures(state).items()}
        return info | {"stacked": state.stacked, "grasping": state.grasping} | measures

    def get_obs(self, info: dict[str, Any] | None = None, unflattened: bool = False) -> dict[str, Tensor]:
        scene = self.snapshot() if info is None else self.latest
        obs = {"state": scene.state()}
        if "state" in self.obs_mode:
            obs["truth"] = scene.truth()
        if "rgb" not in self.obs_mode:
            return obs
        images = {f"{name}_rgb": self.as_sensed(data["rgb"]) for name, data in self._get_obs_sensor_data().items()}
        return CameraObservation(obs | images)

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
        return self.settings.randomize and self.gpu_sim_enabled

    @property
    def _default_sim_config(self) -> SimConfig:
        # A body that sleeps reports no contacts. The default contact offset is as large as a cube.
        scene = SceneConfig(contact_offset=0.004, sleep_threshold=0.0, solver_position_iterations=15)
        return SimConfig(sim_freq=PHYSICS_HZ, control_freq=CONTROL_HZ, scene_config=scene)

    @property
    def _default_sensor_configs(self) -> list[CameraConfig]:
        return cameras.policy_cameras(self.views, self.settings.image_size, self.agent.fingers[0])

    @property
    def _default_human_render_camera_configs(self) -> CameraConfig:
        return cameras.wide_camera()

    def _load_agent(self, options: dict[str, Any]) -> None:
        self.agent = SO101(self.scene, CONTROL_HZ, self._control_mode, initial_pose=sapien.Pose(), arm=self._arm)

    def _load_scene(self, options: dict[str, Any]) -> None:
        self.table = table_builder(self.scene).build_static("table")
        self._randomized: list[tuple[Any, ObjectModel]] = []
        self.red_cube = self.agent.task_object = self._build(self.task.object)
        self.green_cube, thickness_m = self.build_target()
        thicknesses_m = torch.tensor([self.task.object.thickness_m, thickness_m], device=self.device)
        self.thicknesses_m = thicknesses_m.repeat(self.num_envs, 1)
        self._generator = torch.Generator(self.device)
        if self.settings.randomize:
            separate_table_materials(self.table)
            self._randomize_objects()

    def _build(self, model: ObjectModel) -> Any:
        actor = object_builder(self.scene, model).build(model.name)
        if model.randomized:
            self._randomized.append((actor, model))
        return actor

    def _load_lighting(self, options: dict[str, Any]) -> None:
        add_lights(self.scene)

    def _after_reconfigure(self, options: dict[str, Any]) -> None:
        if self.settings.randomize:
            self._randomize_visuals()

    def _randomize_objects(self) -> None:
        self.thicknesses_m = self.thicknesses_m.clone()
        for index, rng in enumerate(self._batched_episode_rng.rngs):
            for actor, model in self._randomized:
                column = int(actor is self.green_cube)
                self.thicknesses_m[index, column] = randomization.randomize_object(actor, model, index, rng)

    def _randomize_visuals(self) -> None:
        for index, rng in enumerate(self._batched_episode_rng.rngs):
            randomization.randomize_visuals(self.scene.sub_scenes[index], self.table._objs[index], rng)
            for camera in self._sensors.values():
                randomization.randomize_camera(camera, index, rng)

    def _end_contacts(self) -> None:
        """Part the objects and step once. SAPIEN would otherwise report the last episode's contacts after a reset."""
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
            if self.settings.randomize:
                self._randomize_objects()
                self._randomize_visuals()
        # The env's own generator, and never torch's global one, which a policy's sampling also draws from.
        self._generator.manual_seed(int(self._episode_rng.randint(2**31)))
        poses = spawn_cubes(self.thicknesses_m[env_idx], self._generator, self.spawn_gap_m, self.task.target.is_mesh)
        self.red_cube.set_pose(Pose.create(poses[:, 0]))
        self.green_cube.set_pose(Pose.create(poses[:, 1]))
        rest = poses.new_tensor(REST_POSE).repeat(len(env_idx), 1)
        self.agent.reset(rest)
        self.agent.controller.hold(env_idx.to(self.device), rest)


registration.register(ENV_ID, StackCubeEnv, max_episode_steps=EPISODE_STEPS)
