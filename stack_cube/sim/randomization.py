"""What `--randomize` varies in one of an env's scenes. Sizes and ranges are shares of the usual values."""

import math
from typing import Any

import numpy as np
import sapien
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from stack_cube.assets.object_model import ObjectModel
from stack_cube.sim.scene import AMBIENT_LIGHT, LAMPS, object_builder

_SIZE, _DENSITY, _FRICTION = (0.9, 1.1), (0.5, 1.5), (0.6, 1.2)
_BRIGHTNESS, _TINT, _LIGHT_TURN_RAD = (0.6, 1.4), (0.85, 1.15), 0.5
_TABLE_GREY, _TABLE_TINT = (0.08, 0.6), (0.7, 1.3)
_CAMERA_SHIFT_M, _CAMERA_TURN_RAD = 0.01, math.radians(2)
_NOISE_LEVELS = 10


def randomize_object(actor: Any, model: ObjectModel, index: int, rng: np.random.RandomState) -> float:
    """Give the actor of scene `index` a new size, mass and friction. Returns its thickness."""
    scale = rng.uniform(*_SIZE)
    builder = object_builder(actor.scene, model, scale, rng.uniform(*_DENSITY), rng.uniform(*_FRICTION))
    # A shape cannot be resized, and rebuilding the whole scene is slow and leaks.
    entity, body = actor._objs[index], builder.build_physx_component()
    for component in list(entity.components):
        entity.remove_component(component)
    entity.add_component(builder.build_render_component()).add_component(body)
    actor._bodies[index] = body
    return scale * model.thickness_m


def randomize_visuals(scene: sapien.Scene, table: sapien.Entity, rng: np.random.RandomState) -> None:
    scene.ambient_light = AMBIENT_LIGHT * rng.uniform(*_BRIGHTNESS) * np.ones(3)
    lamps = [entity.find_component_by_type(sapien.render.RenderDirectionalLightComponent) for entity in scene.entities]
    for lamp, (direction, strength) in zip(filter(None, lamps), LAMPS, strict=True):
        lamp.color = strength * rng.uniform(*_BRIGHTNESS) * rng.uniform(*_TINT, 3)
        turned = Rotation.from_rotvec(rng.uniform(-_LIGHT_TURN_RAD, _LIGHT_TURN_RAD, 3)).apply(direction)
        lamp.pose = sapien.Pose(q=sapien.math.shortest_rotation([1, 0, 0], turned))
    (top,) = table.find_component_by_type(sapien.render.RenderBodyComponent).render_shapes
    top.material.base_color = [*(rng.uniform(*_TABLE_GREY) * rng.uniform(*_TABLE_TINT, 3)), 1]


def randomize_camera(camera: Any, index: int, rng: np.random.RandomState) -> None:
    """`camera` is one of ManiSkill's sensors."""
    turn = Rotation.from_rotvec(rng.uniform(-_CAMERA_TURN_RAD, _CAMERA_TURN_RAD, 3)).as_quat(scalar_first=True)
    error = sapien.Pose(rng.uniform(-_CAMERA_SHIFT_M, _CAMERA_SHIFT_M, 3), turn)
    camera.camera._render_cameras[index].local_pose = camera.config.pose[0].sp * error


def add_noise(images: Tensor, generator: torch.Generator) -> Tensor:
    noise = torch.empty_like(images, dtype=torch.int16).random_(-_NOISE_LEVELS, _NOISE_LEVELS + 1, generator=generator)
    return noise.add_(images).clamp_(0, 255).byte()
