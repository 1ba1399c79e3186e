"""Where the cameras are, and how they draw."""

import math
from pathlib import Path
from typing import Any

import sapien
from mani_skill.render.shaders import ShaderConfig
from mani_skill.sensors.camera import CameraConfig
from mani_skill.utils.sapien_utils import look_at

_SHADER = ShaderConfig(
    shader_pack=str(Path(__file__).parent / "shader"),
    texture_names={"Color": ["rgb"]},
    texture_transforms={"Color": lambda pixels: {"rgb": pixels[..., :3]}},
)


def policy_cameras(size: int, gripper_link: Any) -> list[CameraConfig]:
    """One that faces the arm, and one beside the gripper that sees between the fingers."""
    wrist_pose = look_at((0.011, -0.055, -0.035), (0.011, 0.0, -0.125), up=(0, -1, 0))
    return [
        _camera("base", look_at((0.43, 0.1, 0.2), (0.235, 0.0, 0.025)), size, 48),
        _camera("wrist", wrist_pose, size, 85, gripper_link),
    ]


def wide_camera() -> CameraConfig:
    return _camera("wide", look_at((0.52, -0.4, 0.3), (0.15, 0.0, 0.1)), 512, 40)


def _camera(name: str, pose: Any, size: int, fov_deg: float, mount: Any = None) -> CameraConfig:
    sapien.render.set_picture_format("Color", "r8g8b8a8unorm")
    return CameraConfig(name, pose, size, size, math.radians(fov_deg), 0.005, 10, mount=mount, shader_config=_SHADER)
