"""Export a policy to ONNX."""

import importlib.util
import json
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from common.checkpoint import load_checkpoint
from common.errors import UserError, notice
from common.storage.files import atomic_write, make_folder
from common.storage.outputs import set_aside
from stack_cube.assets.arm_model import JOINTS, REST_POSE, TOOL_IN_GRIPPER_M
from stack_cube.config import FAST, PROJECT, ExportConfig, TaskConfig
from stack_cube.models.camera_policy import CAMERAS, CameraPolicy
from stack_cube.policy import Policy
from stack_cube.task.camera_views import POLICY_VIEWS
from stack_cube.task.control import ACTIONS
from stack_cube.task.rules import CONTROL_HZ, STATE_PARTS, STATE_SIZE

_INPUTS = (*CAMERAS, "state")


class _ExportedPolicy(nn.Module):
    def __init__(self, model: CameraPolicy) -> None:
        super().__init__()
        self.model = model

    def forward(self, base_rgb: Tensor, wrist_rgb: Tensor, state: Tensor) -> Tensor:
        distribution = self.model.distribution({"base_rgb": base_rgb, "wrist_rgb": wrist_rgb, "state": state})
        return distribution.to_env(distribution.mode())


def export_onnx(config: ExportConfig) -> Path:
    """The inputs are one observation's groups, each with a batch axis of 1. The output is the `action`."""
    if importlib.util.find_spec("onnxscript") is None:
        raise UserError("exporting needs ONNX; install it with `pip install onnx onnxscript`")
    checkpoint, path = load_checkpoint(config.checkpoint, PROJECT), Path(config.out)
    if path.is_dir():
        raise UserError(f"{path} is a folder; give --out the name of a file, such as {path / 'policy.onnx'}")
    if path.exists() and not path.is_file():
        raise UserError(f"{path} is a device or a pipe; give --out the name of a file")
    task, model = checkpoint.settings(FAST).task, Policy(checkpoint).model
    if "truth" in model.inputs:
        raise UserError("this policy reads the cubes' poses, which no real arm knows; train one with --obs-mode rgb")
    make_folder(path.parent)
    images = [torch.zeros(1, task.image_size, task.image_size, 3, dtype=torch.uint8) for _ in CAMERAS]
    program = torch.onnx.export(
        _ExportedPolicy(model).eval(),
        (*images, torch.zeros(1, STATE_SIZE)),
        input_names=_INPUTS,
        output_names=["action"],
        dynamo=True,
        verbose=False,
    )
    assert program is not None
    program.model.metadata_props.update({key: json.dumps(value) for key, value in _metadata(task).items()})
    # A node's metadata holds a traceback, with the user's paths.
    for node in program.model.graph:
        node.metadata_props.clear()
    with atomic_write(path) as temporary:
        temporary.write_bytes(program.model_proto.SerializeToString())
        if path.exists():
            notice(f"{path} was there before; that file is now {set_aside(path)}.")
    return path


def _metadata(task: TaskConfig) -> dict[str, Any]:
    return {
        "joint_names": JOINTS,
        "rest_pose_rad": REST_POSE,
        "tool_in_gripper_link_m": TOOL_IN_GRIPPER_M,
        "state_parts": STATE_PARTS,
        "control_mode": task.control_mode,
        "control_hz": CONTROL_HZ,
        "action_names": list(ACTIONS[task.control_mode]),
        "action_scale": list(ACTIONS[task.control_mode].values()),
        "cameras": {f"{name}_rgb": view._asdict() | {"size": task.image_size} for name, view in POLICY_VIEWS.items()},
    }
