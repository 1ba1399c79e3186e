"""The SO-101 as ManiSkill's agent `so101`."""

from dataclasses import dataclass
from typing import Any, get_args

import numpy as np
import torch
from gymnasium import spaces
from mani_skill.agents.base_agent import BaseAgent
from mani_skill.agents.controllers.base_controller import BaseController, ControllerConfig
from mani_skill.agents.registration import register_agent
from torch import Tensor

from stack_cube.assets.arm_model import JOINTS, ArmModel
from stack_cube.assets.built_in import built_in_arm
from stack_cube.assets.kinematics import Kinematics
from stack_cube.config import ControlMode
from stack_cube.task.control import ACTION_SIZES, next_targets
from stack_cube.task.rules import is_grasp

# Stiffness, damping and torque limit in N·m. The gripper is soft, or it would shoot an object out of its fingers.
_ARM_DRIVE, _GRIPPER_DRIVE = (1000.0, 40.0, 3.0), (20.0, 1.0, 0.5)
# The inertia of a geared servo's rotor, in kg·m². Without it the links are so light that the solver lets a grasp bend
# the wrist by degrees, however stiff the drive.
_ARM_ARMATURE, _GRIPPER_ARMATURE = 0.028, 0.005


class TargetController(BaseController):
    """Turn actions into joint targets. ManiSkill's own IK needs six axes, and silently holds this arm still."""

    config: "TargetControllerConfig"
    sets_target_qpos, sets_target_qvel = True, False

    def _initialize_action_space(self) -> None:
        self.single_action_space = spaces.Box(-1, 1, (ACTION_SIZES[self.config.mode],), np.float32)
        self.targets = torch.zeros(self.scene.num_envs, len(JOINTS), device=self.device)

    def set_drive_property(self) -> None:
        for joint in self.joints:
            stiffness, damping, torque = _GRIPPER_DRIVE if joint.name == "gripper" else _ARM_DRIVE
            joint.set_drive_properties(stiffness, damping, force_limit=torque)
            joint.set_friction(0.0)
            for copy in joint._objs:
                copy.set_armature([_GRIPPER_ARMATURE if joint.name == "gripper" else _ARM_ARMATURE])

    def reset(self) -> None:
        """The env calls `hold`, since only it knows which of a batch's episodes are new."""

    def hold(self, rows: Tensor, joints: Tensor) -> None:
        """Make `joints` the targets of the envs `rows`, and leave the other envs' as they are."""
        self.targets = self.targets.index_copy(0, rows, joints)
        # ManiSkill writes the envs of its reset mask, which are all of them outside a reset.
        targets = self.targets[self.scene._reset_mask]
        self.articulation.set_joint_drive_targets(targets, self.joints, self.active_joint_indices)

    def set_action(self, action: Tensor) -> None:
        action = self._preprocess_action(action).float()
        targets = next_targets(self.config.kinematics, self.config.mode, self.targets, self.qpos, action)
        self.set_state({"targets": targets})

    def get_state(self) -> dict[str, Tensor]:
        return {"targets": self.targets}

    def set_state(self, state: dict[str, Any]) -> None:
        self.targets = torch.as_tensor(state["targets"], device=self.device)
        self.articulation.set_joint_drive_targets(self.targets, self.joints, self.active_joint_indices)


@dataclass
class TargetControllerConfig(ControllerConfig):
    mode: ControlMode
    kinematics: Kinematics
    controller_cls = TargetController


@register_agent()
class SO101(BaseAgent):
    uid = "so101"
    disable_self_collisions = True
    task_object: Any
    """The actor that the task has it move."""

    def __init__(self, scene: Any, *args: Any, arm: ArmModel | None = None, **kwargs: Any) -> None:
        arm = arm or built_in_arm()
        self.urdf_path, self.kinematics = str(arm.urdf_path), Kinematics(arm, scene.device)
        # A patch of contact resists twisting, as a finger's pad does.
        grip = {"material": "grip", "patch_radius": 0.1, "min_patch_radius": 0.1}
        self.urdf_config = {
            "_materials": {"grip": {"static_friction": 2.0, "dynamic_friction": 2.0, "restitution": 0.0}},
            "link": dict.fromkeys((self.kinematics.gripper_link, self.kinematics.jaw_link), grip),
        }
        self._stale_contacts: Tensor | None = None
        super().__init__(scene, *args, **kwargs)

    @property
    def fingers(self) -> tuple[Any, Any]:
        """The links of the fixed finger and of the moving one."""
        return self.robot.links_map[self.kinematics.gripper_link], self.robot.links_map[self.kinematics.jaw_link]

    def finger_forces(self, actor: Any) -> Tensor:
        """[B, 2, 3]: the force between each finger and `actor`."""
        return torch.stack([self.contact_force(finger, actor) for finger in self.fingers], 1)

    def contact_force(self, first: Any, second: Any) -> Tensor:
        """[B, 3]: the force between two bodies."""
        force = self.scene.get_pairwise_contact_forces(first, second)
        return force if self._stale_contacts is None else force.index_fill(0, self._stale_contacts, 0)

    def forget_contacts(self, rows: Tensor) -> None:
        """Report no contact in the envs `rows` until the next physics step, before which PhysX has the old ones."""
        self._stale_contacts = rows if self._stale_contacts is None else torch.cat([self._stale_contacts, rows])

    def before_simulation_step(self) -> None:
        self._stale_contacts = None
        super().before_simulation_step()

    def is_grasping(self, object: Any = None) -> Tensor:
        """[B]: whether both fingers press on `object`, by default the task's."""
        return is_grasp(self.finger_forces(self.task_object if object is None else object))

    @property
    def _controller_configs(self) -> dict[str, TargetControllerConfig]:
        return {mode: TargetControllerConfig(list(JOINTS), mode, self.kinematics) for mode in get_args(ControlMode)}
