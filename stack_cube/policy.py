"""A trained policy, for `StackCubeSO101-v0` or for a real rig."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from common.checkpoint import Checkpoint, load_checkpoint, load_weights
from common.envs.base import Observation
from common.errors import UserError
from common.registry import bare_name
from stack_cube.assets.arm_model import ArmModel
from stack_cube.assets.object_model import ObjectModel
from stack_cube.config import FAST, PROJECT, TaskConfig
from stack_cube.models.estimating_policy import make_policy
from stack_cube.models.rig.exploring_policy import make_motion_policy
from stack_cube.models.rig.policy import RigPolicy
from stack_cube.task.base import TASKS, Task
from stack_cube.task.rig import Rig, RigObjects, load_rig, require_similar

SHIPPED_FOR_RIG = Path(__file__).parent / "pretrained" / "rig_policy.pt"


class Policy:
    """Call it with an observation for its actions, both batched. `env_id` and `env_kwargs` make its env."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        if is_for_rig(checkpoint):
            raise UserError("this policy was trained with --rig; run it with stack_cube.deployment.Controller")
        config = checkpoint.settings(FAST)
        self.model = make_policy(config, checkpoint.policy.get("cameras"))
        self.env_id = config.task.chosen_id
        load_weights(self.model, checkpoint.policy["model"])
        urdf = None if config.task.robot_urdf is None else saved_arm(checkpoint)
        kwargs = config.task.replace(task=bare_name(config.task.task)).env_kwargs() | saved_objects(checkpoint)
        self.env_kwargs: dict[str, Any] = kwargs | {"robot_urdf": urdf, "obs_mode": config.network.obs_mode}

    def __call__(self, obs: Observation, deterministic: bool = True) -> Tensor:
        """Actions in [-1, 1], from the groups in `model.inputs` alone."""
        sensed = {name: torch.as_tensor(obs[name]) for name in self.model.inputs}
        return self.model.act(sensed, deterministic)


def saved_arm(checkpoint: Checkpoint) -> ArmModel:
    return ArmModel(checkpoint.policy["arm"])


def saved_objects(checkpoint: Checkpoint) -> dict[str, ObjectModel]:
    """Those of `object` and `target` that the user chose or, for a rig, both."""
    return {role: ObjectModel(**checkpoint.policy[role]) for role in ("object", "target") if role in checkpoint.policy}


def is_for_rig(checkpoint: Checkpoint) -> bool:
    return "rig" in checkpoint.policy


def rig_objects(checkpoint: Checkpoint) -> RigObjects:
    return RigObjects(**saved_objects(checkpoint), needs_target=checkpoint.policy.get("needs_target", True))


def load_rig_policy(source: str | Path | None, rig_file: str | Path | None = None, planner: bool = False) -> RigPolicy:
    """The policy in a checkpoint or else the shipped one, on the rig of `rig_file` or else its own.

    The scripted planner moves the arm if `planner` is set, or if the checkpoint has no network for that.
    """
    checkpoint = load_checkpoint(SHIPPED_FOR_RIG if source is None else source, PROJECT)
    if not is_for_rig(checkpoint):
        raise UserError(f"{source} was trained without --rig, so it suits no real arm; train with --rig standard")
    config, objects, network = checkpoint.settings(FAST), rig_objects(checkpoint), None
    trained = Rig.model_validate(checkpoint.policy["rig"])
    rig = trained if rig_file is None else load_rig(rig_file)
    require_similar(rig, trained, objects)
    if planner and not (config.task.task == "stack" and objects.object.is_cube and objects.target.is_cube):
        raise UserError("the planner can only stack two cubes, and this policy is for something else; drop --planner")
    if "model" in checkpoint.policy and not planner:
        load_weights(network := make_motion_policy(config), checkpoint.policy["model"])
    policy = RigPolicy(rig, saved_arm(checkpoint), objects, config.task.image_size, network, config.task.task)
    load_weights(policy.perception, checkpoint.policy["rig_policy"])
    return policy.eval()


def task_of(policy: RigPolicy, reference: str | None = None) -> Task:
    """The task that a rig's policy was trained for. A module is imported only if the user's `reference` names it."""
    name = bare_name(policy.task)
    if reference is not None and bare_name(reference) != name:
        raise UserError(f"this policy was trained for --task {policy.task}; give that, or another --checkpoint")
    if reference is None and name not in TASKS.names():
        raise UserError(f"this policy is for a task in a module; to import that, add --task {policy.task}")
    return TASKS[reference or name](TaskConfig(), *policy.objects.both)
