"""Images of scenes, drawn on the CPU."""

import math

import numpy as np
import pybullet
import trimesh
from PIL import Image

from cluttergen.assets import supports
from cluttergen.assets.poses import AT_ORIGIN, Pose
from cluttergen.task.region import Scene
from common.sim.bullet import Client


def render_scene(scene: Scene, size: tuple[int, int] = (400, 300)) -> np.ndarray:
    """An RGB image [height, width, 3] from above and to the side, or for a shelf from its most open side."""
    support, client = scene.support, Client(pybullet)
    x_m, y_m, half_height_m = support.half_extents
    try:
        if support.shape is None:
            slab = trimesh.creation.box((2 * x_m, 2 * y_m, 0.03))
            _add(client, slab, supports.COLOUR, AT_ORIGIN._replace(position=(0, 0, 2 * half_height_m - 0.015)))
        else:
            _add(client, support.mesh, support.shape.colour, AT_ORIGIN)
        for item, pose in scene.placed:
            _add(client, item.visual, item.colour, pose)
        level, yaw, pitch = support.levels[0], 70.0, -62 if support.inside else -42
        target_m, radius_m = level.height_m + 0.02, math.hypot(x_m, y_m)
        if level.headroom_m < math.inf:
            rectangle = level.rectangle or (0, 0, x_m, y_m)
            wall_x, wall_y = (level.obstacles[:, :2] - rectangle[:2]).sum(0) / rectangle[2:]
            yaw, pitch = math.degrees(math.atan2(-wall_x, wall_y)) + 15, -15
            target_m, radius_m = half_height_m, 1.2 * math.hypot(*support.half_extents)
        view = client.computeViewMatrixFromYawPitchRoll((0, 0, target_m), 2.3 * radius_m + 0.2, yaw, pitch, 0, 2)
        lens = client.computeProjectionMatrixFOV(40, size[0] / size[1], 0.05, 50)
        # Drawn at twice the size, since the software renderer does not smooth edges.
        width, height, pixels, *_ = client.getCameraImage(
            2 * size[0],
            2 * size[1],
            view,
            lens,
            lightDirection=(2, 1, 3),
            lightAmbientCoeff=0.55,
            lightDiffuseCoeff=0.5,
        )
    finally:
        client.close()
    return np.array(Image.fromarray(np.array(pixels, np.uint8).reshape(height, width, 4)[..., :3]).reduce(2))


def _add(client: Client, mesh: trimesh.Trimesh, colour: tuple[float, ...], pose: Pose) -> None:
    shape = client.createVisualShape(
        pybullet.GEOM_MESH,
        vertices=mesh.triangles.reshape(-1, 3).tolist(),
        indices=range(3 * len(mesh.faces)),
        normals=mesh.face_normals.repeat(3, axis=0).tolist(),
        rgbaColor=(*colour, 1),
        specularColor=(0, 0, 0),
    )
    client.createMultiBody(0, -1, shape, pose.position, pose.quaternion_xyzw)
