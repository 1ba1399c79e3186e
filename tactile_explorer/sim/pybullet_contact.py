"""The reference backend: a finger and parts as PyBullet bodies."""

import numpy as np
import shapely

from common.cli.stdout import quiet_stderr
from common.sim.bullet import Client
from tactile_explorer.assets.parts import Parts
from tactile_explorer.config import TaskConfig
from tactile_explorer.sim.contact import Contacts, Scenes

with quiet_stderr():
    import pybullet

_PART_HEIGHT_M = 0.05
_RADIUS_PER_REACH = 18.75 / 20.1
"""The paper's finger has a radius of 18.75 mm, and its simulator reports contact at 20.1 mm."""
_PARKED = (0.0, 0.0, -10.0)
_UPRIGHT = (0.0, 0.0, 0.0, 1.0)


class PyBulletContacts(Contacts):
    """A hemisphere under a cylinder, against each part's outline extruded to the paper's height."""

    def __init__(self, parts: Parts, task: TaskConfig) -> None:
        super().__init__(parts, task)
        self._client = client = Client(pybullet, "--render-pybullet" if task.render_pybullet else None)
        radius_m = task.reach_m * _RADIUS_PER_REACH
        self._gap_m = task.reach_m - radius_m
        self._finger_z_m = min(radius_m, _PART_HEIGHT_M / 2) + _PART_HEIGHT_M
        # A capsule's lower end is the hemisphere; its upper end is far above the parts.
        finger = client.createCollisionShape(pybullet.GEOM_CAPSULE, radius=radius_m, height=2 * _PART_HEIGHT_M)
        self._finger = client.createMultiBody(1, finger)
        self._bodies = [self._extrude(outline) for outline in parts.outlines]
        middle_m = task.workspace_m / 2
        client.resetDebugVisualizerCamera(1.5 * task.workspace_m, 90, -60, (middle_m, middle_m, 0))

    def touches(self, scenes: Scenes, cells: np.ndarray) -> np.ndarray:
        cells = np.broadcast_to(cells, (len(scenes), *cells.shape[1:]))
        touches = np.zeros(cells.shape[:2], bool)
        for n in range(len(scenes)):
            body = self._place_part(scenes, n)
            for k, cell in enumerate(cells[n]):
                self._place_finger(cell)
                touches[n, k] = bool(self._client.getClosestPoints(self._finger, body, self._gap_m))
        return touches

    def show(self, scenes: Scenes, fingers: np.ndarray) -> None:
        if self.task.render_pybullet:
            for body in self._bodies:
                self._client.resetBasePositionAndOrientation(body, _PARKED, _UPRIGHT)
            self._place_part(scenes, 0)
            self._place_finger(fingers[0])

    def close(self) -> None:
        self._client.close()

    def _place_part(self, scenes: Scenes, row: int) -> int:
        body, half_yaw = self._bodies[scenes.objects[row]], scenes.yaws[row] / 2
        turn = (0, 0, np.sin(half_yaw), np.cos(half_yaw))
        self._client.resetBasePositionAndOrientation(body, (*scenes.centres_m[row], 0), turn)
        return body

    def _place_finger(self, cell: np.ndarray) -> None:
        position = (*(cell * self.task.cell_m), self._finger_z_m)
        self._client.resetBasePositionAndOrientation(self._finger, position, _UPRIGHT)

    def _extrude(self, outline: shapely.Geometry) -> int:
        """A fixed triangle mesh, which unlike a moving one keeps its concave parts."""
        faces: list[list[tuple[float, ...]]] = [
            [(x, y, _PART_HEIGHT_M) for x, y in triangle.exterior.coords[:3]]
            for triangle in shapely.constrained_delaunay_triangles(outline).geoms
        ]
        for ring in shapely.get_rings(shapely.get_parts(outline)):
            for start, end in zip(ring.coords[:-1], ring.coords[1:], strict=True):
                faces.append([(*start, 0), (*end, 0), (*end, _PART_HEIGHT_M)])
                faces.append([(*start, 0), (*end, _PART_HEIGHT_M), (*start, _PART_HEIGHT_M)])
        vertices = np.reshape(faces, (-1, 3)).tolist()
        shape = self._client.createCollisionShape(pybullet.GEOM_MESH, vertices=vertices, indices=range(len(vertices)))
        body = self._client.createMultiBody(0, shape, basePosition=_PARKED)
        self._client.changeDynamics(body, -1, collisionMargin=0)
        return body
