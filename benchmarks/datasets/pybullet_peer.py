"""The same files from PyBullet's software renderer, as a careful script would make them.

It loads each object once, takes the cameras of our dataset, and writes with our writer. It does less than we do: it has
no room, and no silhouette beyond the image's edge.
"""

import json
from pathlib import Path

import numpy as np
import pybullet

from cluttergen.formats import bop
from cluttergen.formats.scene_files import BodyEntry, BoxEntry, read_scene
from cluttergen.graphics.camera import Camera
from cluttergen.graphics.renderer import Silhouette, View
from common.sim.bullet import Client

_NEAR_M, _FAR_M = 0.05, 10.0
_AWAY = (0, 0, -100), (0, 0, 0, 1)


class PyBulletRenderer:
    """For scenes on one box table, whose objects are all different and have their mass at their origin."""

    def __init__(self, scenes: Path, ours: Path) -> None:
        self._scenes, self._ours, self._client = scenes, ours, Client(pybullet)
        content = read_scene(scenes / "scene_000000.json")
        assert isinstance(content.support, BoxEntry)
        shape = self._client.createVisualShape(pybullet.GEOM_BOX, halfExtents=content.support.half_extents)
        self._table = self._client.createMultiBody(0, -1, shape), content.support.pose
        self._bodies = {
            entry.name: self._client.loadURDF(str(scenes / entry.source), globalScaling=entry.scale)
            for entry in content.objects
            if isinstance(entry, BodyEntry)
        }

    def write_scene(self, number: int, out: Path) -> None:
        entries = read_scene(self._scenes / f"scene_{number:06d}.json").objects
        lens = json.loads((self._ours / "camera.json").read_text())
        cameras = []
        for view in json.loads((self._ours / f"train/{number:06d}/scene_camera.json").read_text()).values():
            turn = np.reshape(view["cam_R_w2c"], (3, 3))
            cameras.append(Camera(lens["width"], lens["height"], lens["fx"], -turn.T @ view["cam_t_w2c"] / 1000, turn))
        placed = [(self._bodies[entry.name], entry.pose) for entry in entries]
        instances = [bop.Instance(body, pose) for body, pose in placed]
        bop.write_scene(out / f"{number:06d}", (self._view(c, placed) for c in cameras), instances, list(self._bodies))

    def _view(self, camera: Camera, placed: list) -> View:
        move, silhouettes = self._client.resetBasePositionAndOrientation, []
        for body, _ in (self._table, *placed):
            move(body, *_AWAY)
        for body, pose in placed:
            move(body, *pose)
            silhouettes.append(Silhouette(0, 0, self._draw(camera, shadow=False)[2] == body))
            move(body, *_AWAY)
        for body, pose in (self._table, *placed):
            move(body, *pose)
        rgba, buffer, bodies = self._draw(camera, shadow=True)
        depth_m = np.where(bodies < 0, 0, _FAR_M * _NEAR_M / (_FAR_M - (_FAR_M - _NEAR_M) * buffer))
        places = np.full(len(placed) + 2, -1)
        places[[body for body, _ in placed]] = range(len(placed))
        return View(camera, rgba[..., :3], depth_m, places[bodies], silhouettes)

    def _draw(self, camera: Camera, shadow: bool) -> tuple[np.ndarray, ...]:
        _, down, forward = camera.camera_from_world
        view = self._client.computeViewMatrix(camera.position, camera.position + forward, -down)
        angle = np.degrees(2 * np.arctan(camera.height / 2 / camera.focal_px))
        lens = self._client.computeProjectionMatrixFOV(angle, camera.width / camera.height, _NEAR_M, _FAR_M)
        _, _, rgba, *planes = self._client.getCameraImage(*camera[:2], view, lens, shadow=shadow)
        size = camera.height, camera.width
        return np.asarray(rgba, np.uint8).reshape(*size, 4), *(np.reshape(plane, size) for plane in planes)
