"""ManiSkill's cameras, and how they draw."""

import math
from pathlib import Path
from typing import Any

import sapien
from mani_skill.render.shaders import ShaderConfig
from mani_skill.sensors.camera import CameraConfig
from mani_skill.utils.sapien_utils import look_at

from stack_cube.task.camera_views import POLICY_VIEWS, WIDE_VIEW, View

_SHADER = ShaderConfig(
    shader_pack=str(Path(__file__).parent / "shader"),
    texture_names={"Color": ["rgb"]},
    texture_transforms={"Color": lambda pixels: {"rgb": pixels[..., :3]}},
)


def policy_cameras(size: int, gripper_link: Any) -> list[CameraConfig]:
    mounts = {"base_link": None, "gripper_link": gripper_link}
    return [_camera(name, view, size, mounts[view.frame]) for name, view in POLICY_VIEWS.items()]


def wide_camera() -> CameraConfig:
    return _camera("wide", WIDE_VIEW, 512)


def _camera(name: str, view: View, size: int, mount: Any = None) -> CameraConfig:
    sapien.render.set_picture_format("Color", "r8g8b8a8unorm")
    pose, fov = look_at(view.eye_m, view.target_m, view.up), math.radians(view.fov_deg)
    return CameraConfig(name, pose, size, size, fov, 0.005, 10, mount=mount, shader_config=_SHADER)
