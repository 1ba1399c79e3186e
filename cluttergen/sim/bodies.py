"""A PyBullet world in which each object is loaded once, and then moved into one scene after another."""

import math
from pathlib import Path

import pybullet

from cluttergen.assets.object_asset import ObjectAsset
from cluttergen.assets.physics import clear
from cluttergen.assets.poses import AT_ORIGIN, Pose
from cluttergen.assets.resting import set_joints
from cluttergen.assets.supports import Support
from cluttergen.config import TaskConfig
from cluttergen.task.region import Placement
from common.cli.stdout import quiet_stdout
from common.sim.bullet import Client

_MAX_BODIES = 64
"""Every body slows each step a little, and removing one leaks memory, so a world that outgrows this starts afresh."""


class Bodies:
    """An object is one rigid body of our shapes or, with `from_sources`, the user's URDF if scene files name that."""

    def __init__(self, task: TaskConfig, from_sources: bool = False) -> None:
        self._task, self._from_sources = task, from_sources
        self.client = Client(pybullet, "--rendering" if task.rendering else None)
        self.clear()

    def clear(self) -> None:
        clear(self.client)
        self._bodies: dict[tuple[ObjectAsset, int], int] = {}
        self._supports: dict[Support, int] = {}
        self._masses: dict[int, float] = {}
        self._urdfs: dict[int, tuple[Pose, dict[str, float]]] = {}
        """For a user's URDF: the frame by which PyBullet moves it, in the object's body frame, and its joints."""
        self._poses: dict[int, Pose] = {}
        """The poses of the bodies that are not parked out of the way."""
        self._free: set[int] = set()

    def arrange(self, support: Support, placements: list[Placement]) -> list[int]:
        """Put the support in place and a body at each placement, at rest, and park all others. Returns their ids."""
        if len(self._bodies) > max(_MAX_BODIES, 2 * self._task.num_objects):
            self.clear()
        support_pose = AT_ORIGIN if support.shape else AT_ORIGIN._replace(position=(0, 0, support.half_extents[2]))
        poses, items = {self._support(support): support_pose}, [item for item, _ in placements]
        for index, (item, pose) in enumerate(placements):
            poses[self._body(item, items[:index].count(item))] = pose
        for body in self._poses.keys() - poses.keys():
            self.park(body)
        for body, pose in poses.items():
            if body in self._free or self._poses.get(body) != pose:
                self.move(body, pose)
        return list(poses)

    def move(self, body: int, pose: Pose) -> None:
        self._poses[body] = pose
        if body in self._urdfs:
            offset, joints = self._urdfs[body]
            pose = pose.then(offset)
            set_joints(self.client.id, body, joints)
        self.client.resetBasePositionAndOrientation(body, *pose)

    def park(self, body: int) -> None:
        self.client.resetBasePositionAndOrientation(body, (10.0 * body, 0, -1000), (0, 0, 0, 1))
        del self._poses[body]

    def pose(self, body: int) -> Pose:
        pose = Pose(*self.client.getBasePositionAndOrientation(body))
        return pose.then(self._urdfs[body][0].inverse()) if body in self._urdfs else pose

    def set_free(self, bodies: set[int]) -> None:
        """Let these bodies move, and fix all others."""
        for body in self._free ^ bodies:
            self.client.changeDynamics(body, -1, mass=self._masses[body] if body in bodies else 0)
        self._free = bodies

    def _support(self, support: Support) -> int:
        if support not in self._supports:
            self._supports[support] = add_support(self.client, support)
            distance_m, top_m = 2 * math.hypot(*support.half_extents[:2]), support.levels[-1].height_m
            self.client.resetDebugVisualizerCamera(distance_m, 60, -40, (0, 0, top_m))
        return self._supports[support]

    def _body(self, item: ObjectAsset, copy: int) -> int:
        if (item, copy) not in self._bodies:
            body = self._bodies[item, copy] = self._load(item)
            self._masses[body] = self.client.getDynamicsInfo(body, -1)[0]
            self._free.add(body)
        return self._bodies[item, copy]

    def _load(self, item: ObjectAsset) -> int:
        if not (self._from_sources and item.source_urdf and Path(item.source_urdf).is_file()):
            body = self.client.loadURDF(str(item.urdf(self._task.physics)))
            self.client.changeVisualShape(body, -1, rgbaColor=(*item.colour, 1))
            return body
        with quiet_stdout(discard=True):
            flags = pybullet.URDF_IGNORE_VISUAL_SHAPES
            body = self.client.loadURDF(item.source_urdf, globalScaling=item.scale, flags=flags)
        self._urdfs[body] = item.source_pose.then(self.pose(body)), item.joints
        return body


def add_support(client: Client, support: Support) -> int:
    if support.shape is not None:
        return client.loadURDF(str(support.shape.urdf("source")))
    shape = client.createCollisionShape(pybullet.GEOM_BOX, halfExtents=support.half_extents)
    return client.createMultiBody(0, shape, basePosition=(0, 0, support.half_extents[2]))
