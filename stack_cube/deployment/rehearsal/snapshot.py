"""MuJoCo's state as a `Snapshot`, so that the task's own rule judges a rehearsal."""

from typing import Any

import mujoco
import numpy as np
import torch
from torch import Tensor

from stack_cube.assets.arm_model import JOINTS
from stack_cube.assets.kinematics import Kinematics
from stack_cube.task.rig import RigObjects
from stack_cube.task.rules import Snapshot


def read_snapshot(model: Any, data: Any, kinematics: Kinematics, objects: RigObjects, scales: np.ndarray) -> Snapshot:
    """`scales` are those of the object and the target."""
    forces = np.zeros((model.nbody, model.nbody, 3))
    for index, contact in enumerate(data.contact):
        mujoco.mj_contactForce(model, data, index, local := np.zeros(6))
        first, second = model.geom_bodyid[contact.geom]
        forces[first, second] += (force := local[:3] @ contact.frame.reshape(3, 3))
        forces[second, first] -= force
    moved, target = data.body("object"), data.body("target")
    fingers = [model.body(link).id for link in (kinematics.gripper_link, kinematics.jaw_link)]
    angles = [data.joint(joint).qpos[0] + data.joint(f"{joint}_backlash").qpos[0] for joint in JOINTS]
    return Snapshot(
        kinematics,
        objects.object,
        joints=_batched(angles),
        speeds=_batched([data.joint(joint).qvel[0] for joint in JOINTS]),
        targets=_batched([data.actuator(joint).ctrl[0] for joint in JOINTS]),
        object_pose=_batched([*moved.xpos, *moved.xquat]),
        object_velocity=_batched(data.joint("object").qvel[:3]),
        target_position=_batched(target.xpos),
        finger_forces=_batched(forces[fingers, moved.id]),
        target_finger_forces=_batched(forces[fingers, target.id]),
        support_force=_batched(forces[target.id, moved.id]),
        table_force=_batched(forces[0, moved.id]),
        thicknesses=_batched(scales * [own.thickness_m for own in objects.both]),
    )


def _batched(values: Any) -> Tensor:
    return torch.tensor(np.array(values, np.float32))[None]
