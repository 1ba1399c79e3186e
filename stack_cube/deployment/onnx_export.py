"""Export a policy to ONNX."""

import importlib.util
import json
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from common.checkpoint import load_checkpoint
from common.errors import UserError, notice
from common.storage.files import atomic_write, make_folder
from common.storage.outputs import set_aside
from stack_cube.assets.arm_model import JOINTS, REST_POSE, TOOL_IN_GRIPPER_M
from stack_cube.config import FAST, PROJECT, Config
from stack_cube.config.deployment import ExportConfig
from stack_cube.deployment.controller import KEYS, ControlStep, scaled
from stack_cube.models.camera_policy import CameraPolicy
from stack_cube.models.rig.policy import RigPolicy
from stack_cube.policy import Policy, is_for_rig, load_rig_policy
from stack_cube.task.control import ACTIONS
from stack_cube.task.rig import require_real
from stack_cube.task.rules import CONTROL_HZ, STATE_PARTS, STATE_SIZE


class _Graph(NamedTuple):
    module: nn.Module
    inputs: dict[str, Tensor]
    outputs: list[str]
    metadata: dict[str, Any]


class _ExportedPolicy(nn.Module):
    def __init__(self, model: CameraPolicy) -> None:
        super().__init__()
        self.model = model

    def forward(self, *groups: Tensor) -> Tensor:
        distribution = self.model.distribution(dict(zip([*self.model.cameras, "state"], groups, strict=True)))
        return distribution.to_env(distribution.mode())


class _ExportedController(nn.Module):
    def __init__(self, policy: RigPolicy) -> None:
        super().__init__()
        self.step = ControlStep(policy)

    def forward(self, base_rgb: Tensor, wrist_rgb: Tensor, positions: Tensor, memory: Tensor) -> tuple[Tensor, ...]:
        return self.step(scaled(self.step.policy, [base_rgb, wrist_rgb]), positions, memory)


def export_onnx(config: ExportConfig) -> Path:
    """Write the policy or, if it is for a rig, the whole controller."""
    if importlib.util.find_spec("onnxscript") is None:
        raise UserError("exporting needs ONNX; install it with `pip install onnx onnxscript`")
    checkpoint, path = load_checkpoint(config.checkpoint, PROJECT), Path(config.out)
    if path.is_dir():
        raise UserError(f"{path} is a folder; give --out the name of a file, such as {path / 'policy.onnx'}")
    if path.exists() and not path.is_file():
        raise UserError(f"{path} is a device or a pipe; give --out the name of a file")
    if config.rig is not None or is_for_rig(checkpoint):
        graph = _controller_graph(load_rig_policy(config.checkpoint, config.rig))
    else:
        graph = _policy_graph(Policy(checkpoint).model, checkpoint.settings(FAST))
    make_folder(path.parent)
    program = torch.onnx.export(
        graph.module.eval(),
        tuple(graph.inputs.values()),
        input_names=list(graph.inputs),
        output_names=graph.outputs,
        dynamo=True,
        verbose=False,
    )
    assert program is not None
    program.model.metadata_props.update({key: json.dumps(value) for key, value in graph.metadata.items()})
    # A node's metadata holds a traceback, with the user's paths.
    for node in program.model.graph:
        node.metadata_props.clear()
    with atomic_write(path) as temporary:
        temporary.write_bytes(program.model_proto.SerializeToString())
        if path.exists():
            notice(f"{path} was there before; that file is now {set_aside(path)}.")
    return path


def _policy_graph(model: CameraPolicy, config: Config) -> _Graph:
    """The inputs are one observation's groups, each with a batch axis of 1."""
    if "truth" in model.inputs:
        raise UserError("this policy reads the cubes' poses, which no real arm knows; train one with --obs-mode rgb")
    mode, sizes = config.task.control_mode, {name: camera["size"] for name, camera in model.cameras.items()}
    images = {name: torch.zeros(1, size, size, 3, dtype=torch.uint8) for name, size in sizes.items()}
    metadata = {
        "env_id": config.task.chosen_id,
        "task": config.task.task,
        "joint_names": JOINTS,
        "rest_pose_rad": REST_POSE,
        "tool_in_gripper_link_m": TOOL_IN_GRIPPER_M,
        "state_parts": STATE_PARTS,
        "control_mode": mode,
        "control_hz": CONTROL_HZ,
        "action_names": list(ACTIONS[mode]),
        "action_scale": list(ACTIONS[mode].values()),
        "cameras": model.cameras,
    }
    return _Graph(_ExportedPolicy(model), images | {"state": torch.zeros(1, STATE_SIZE)}, ["action"], metadata)


def _controller_graph(policy: RigPolicy) -> _Graph:
    """The inputs are the cameras' whole images, LeRobot's positions, and the last step's `next_memory`."""
    require_real(policy.rig)
    images = [torch.zeros(camera.height, camera.width, 3, dtype=torch.uint8) for camera in policy.rig.cameras.both]
    examples = *images, torch.zeros(len(KEYS)), torch.zeros(policy.memory_size)
    inputs = dict(zip(("base_rgb", "wrist_rgb", "positions", "memory"), examples, strict=True))
    metadata = {"control_hz": CONTROL_HZ, "position_keys": KEYS, "rig": policy.rig.model_dump()}
    return _Graph(_ExportedController(policy), inputs, ["action", "done", "next_memory"], metadata)
