"""The table, the cubes and the lights."""

from typing import Any

import sapien

from stack_cube.task.rules import CUBE_M

AMBIENT_LIGHT = 0.18
LAMPS = (((-0.45, -0.2, -1.0), 0.75), ((-0.2, 1.0, -0.3), 0.3))
"""Directions and strengths. The shader takes exactly two."""

_CUBES = {"red_cube": ((0.85, 0.02, 0.02), -0.05), "green_cube": ((0.02, 0.7, 0.04), 0.05)}
_DENSITY_KG_M3 = 1000.0


def table_builder(scene: Any) -> Any:
    return _box(scene, (0.6, 0.7, 0.02), (0.3, 0.28, 0.25), (0.2, 0, -0.02))


def separate_table_materials(table: Any) -> None:
    """Give each scene's table a material of its own. One builder gives all scenes the same, and so one colour."""
    for entity in table._objs:
        entity.remove_component(entity.find_component_by_type(sapien.render.RenderBodyComponent))
        entity.add_component(table_builder(table.scene).build_render_component())


def cube_builder(
    scene: Any, name: str, side_m: float = CUBE_M, density_share: float = 1.0, friction_share: float = 1.0
) -> Any:
    colour, y_m = _CUBES[name]
    material = sapien.physx.PhysxMaterial(2.0 * friction_share, 1.5 * friction_share, restitution=0.0)
    density = _DENSITY_KG_M3 * density_share
    return _box(scene, (side_m / 2,) * 3, colour, (0.2, y_m, 0.1), material=material, density=density)


def add_lights(scene: Any) -> None:
    scene.set_ambient_light([AMBIENT_LIGHT] * 3)
    for direction, strength in LAMPS:
        scene.add_directional_light(direction, [strength] * 3)


def _box(scene: Any, half_size: Any, colour: Any, position: Any, **physics: Any) -> Any:
    builder = scene.create_actor_builder()
    builder.add_box_collision(half_size=half_size, **physics)
    builder.add_box_visual(half_size=half_size, material=sapien.render.RenderMaterial(base_color=[*colour, 1]))
    builder.initial_pose = sapien.Pose(position)
    return builder
