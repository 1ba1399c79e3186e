"""Quick pictures of scenes, in each object's main colour, for previews and for the env's `render`."""

import math

import numpy as np
import trimesh

from cluttergen.assets import supports
from cluttergen.task.region import Scene
from common.graphics.camera import Camera, direction
from common.graphics.camera_response import CameraResponse, apply_camera_response
from common.graphics.mesh import Drawable
from common.graphics.renderer import Lamp, Renderer
from common.graphics.shading import Environment

_DAYLIGHT = Environment(np.full(3, 0.55), np.full(3, 0.3), np.empty((0, 5)))


def render_scene(scene: Scene, size: tuple[int, int] = (400, 300)) -> np.ndarray:
    """An RGB image [height, width, 3] from above and to the side, or for a shelf from its most open side."""
    support = scene.support
    x_m, y_m, half_height_m = support.half_extents
    if support.shape is None:
        slab = trimesh.creation.box((2 * x_m, 2 * y_m, 0.03)).apply_translation((0, 0, 2 * half_height_m - 0.015))
        parts = [Drawable.plain(slab, supports.COLOUR)]
    else:
        parts = [Drawable.plain(support.mesh, support.shape.colour)]
    parts += [
        Drawable.plain(item.visual, item.colour).moved(pose.rotation, pose.position) for item, pose in scene.placed
    ]

    level, azimuth, elevation = support.levels[0], -0.35, 1.08 if support.inside else 0.73
    target_m, radius_m = level.height_m + 0.02, math.hypot(x_m, y_m)
    if level.headroom_m < math.inf:
        rectangle = level.rectangle or (0, 0, x_m, y_m)
        wall_x, wall_y = (level.obstacles[:, :2] - rectangle[:2]).sum(0) / rectangle[2:]
        azimuth, elevation = math.atan2(-wall_y, -wall_x) + 0.26, 0.26
        target_m, radius_m = half_height_m, 1.2 * math.hypot(*support.half_extents)
    target = np.array([0, 0, target_m])
    eye = target + (2.3 * radius_m + 0.2) * direction(azimuth, elevation)
    lamp = Lamp(direction(azimuth + 0.7, min(elevation + 0.3, 1.1)), np.full(3, 0.55))
    frame = Renderer([parts]).frame(Camera.centred(*size, 1.37 * size[1]).aimed(eye, target), [lamp], _DAYLIGHT)
    return apply_camera_response(frame.light, CameraResponse())
