"""The table, the objects and the lights."""

import functools
from typing import Any

import numpy as np
import sapien

from common.storage.files import cached_files
from stack_cube.assets.object_model import ObjectModel, from_boxes

AMBIENT_LIGHT = 0.18
LAMPS = (((-0.45, -0.2, -1.0), 0.75), ((-0.2, 1.0, -0.3), 0.3))
"""Directions and strengths. The shader takes exactly two."""

_TABLE = from_boxes("table", (0.3, 0.28, 0.25), [((0, 0, 0), (0.6, 0.7, 0.02))], 0.04, friction=(0.3, 0.3))


def table_builder(scene: Any) -> Any:
    return object_builder(scene, _TABLE).set_initial_pose(sapien.Pose((0.2, 0, -0.02)))


def separate_table_materials(table: Any) -> None:
    """Give each scene's table a material of its own. One builder gives all scenes the same, and so one colour."""
    for entity in table._objs:
        entity.remove_component(entity.find_component_by_type(sapien.render.RenderBodyComponent))
        entity.add_component(table_builder(table.scene).build_render_component())


def object_builder(
    scene: Any, model: ObjectModel, scale: float = 1.0, density_share: float = 1.0, friction_share: float = 1.0
) -> Any:
    builder = scene.create_actor_builder().set_physx_body_type("dynamic" if model.collisions else "kinematic")
    material = sapien.physx.PhysxMaterial(*(friction_share * value for value in model.friction), restitution=0.0)
    physics = {"material": material, "density": model.density_kg_m3 * density_share}
    for shape in model.collisions:
        if isinstance(shape, bytes):
            builder.add_convex_collision_from_file(_as_file(shape), scale=[scale] * 3, **physics)
        else:
            centre, half_size = scale * np.array(shape)
            builder.add_box_collision(sapien.Pose(centre), half_size, **physics)
    for colour, shape in model.visuals:
        paint = sapien.render.RenderMaterial(base_color=[*colour, 1])
        if isinstance(shape, bytes):
            builder.add_visual_from_file(_as_file(shape), scale=[scale] * 3, material=paint)
        else:
            centre, half_size = scale * np.array(shape)
            builder.add_box_visual(sapien.Pose(centre), half_size, paint)
    return builder.set_initial_pose(sapien.Pose((0.2, 0, 0.1)))


def add_lights(scene: Any) -> None:
    scene.set_ambient_light([AMBIENT_LIGHT] * 3)
    for direction, strength in LAMPS:
        scene.add_directional_light(direction, [strength] * 3)


@functools.cache
def _as_file(obj: bytes) -> str:
    return str(cached_files("arm_objects", {"shape.obj": obj}) / "shape.obj")
