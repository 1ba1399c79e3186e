"""ManiSkill's cameras, and how they draw."""

import math
from pathlib import Path
from typing import Any

import sapien
from mani_skill.render.shaders import ShaderConfig
from mani_skill.sensors.camera import CameraConfig
from mani_skill.utils.sapien_utils import look_at

from common.errors import UserError
from stack_cube.task.camera_views import WIDE_VIEW, View

_SHADER = ShaderConfig(
    shader_pack=str(Path(__file__).parent / "shader"),
    texture_names={"Color": ["rgb"]},
    texture_transforms={"Color": lambda pixels: {"rgb": pixels[..., :3]}},
)


def policy_cameras(views: dict[str, View], size: int, gripper_link: Any) -> list[CameraConfig]:
    mounts = {"base_link": None, "gripper_link": gripper_link}
    return [_camera(name, view, size, mounts[view.frame]) for name, view in views.items()]


def describe(config: CameraConfig) -> dict[str, Any]:
    """A camera as a `View`'s fields and its `size`, however a task made it."""
    if config.width != config.height or config.width < 36:
        raise UserError(f"the camera {config.uid} is {config.width} × {config.height}; make it square, and 36 or more")
    ahead, _, up, eye = config.pose.to_transformation_matrix()[0, :3].T.double().cpu().numpy().round(6)
    fov = config.fov or 2 * math.atan(config.height / 2 / float(config.intrinsic[..., 1, 1]))
    frame = config.entity_uid or getattr(config.mount, "name", "base_link")
    view = View(eye.tolist(), (eye + ahead).tolist(), round(math.degrees(fov), 6), up.tolist(), frame)
    return view._asdict() | {"size": config.width}


def wide_camera() -> CameraConfig:
    return _camera("wide", WIDE_VIEW, 512)


def _camera(name: str, view: View, size: int, mount: Any = None) -> CameraConfig:
    sapien.render.set_picture_format("Color", "r8g8b8a8unorm")
    pose, fov = look_at(view.eye_m, view.target_m, view.up), math.radians(view.fov_deg)
    return CameraConfig(name, pose, size, size, fov, 0.005, 10, mount=mount, shader_config=_SHADER)
