"""Check that a whole scene is stable."""

import numpy as np
import pybullet

from cluttergen.assets.physics import STABLE_DRIFT_M, STABLE_WAIT_S, any_overlap, clear, run_for
from cluttergen.assets.poses import Pose
from cluttergen.assets.supports import Support
from cluttergen.config import Physics
from cluttergen.task.region import Scene
from common.sim.bullet import Client

_CHECKS = 20
_STILL_M = 5e-5
"""Motion between two checks that counts as still. At this speed a point drifts by a fifth of the limit in all."""


class StabilityChecker:
    def __init__(self, physics: Physics) -> None:
        self._physics = physics
        self._client: Client | None = None
        """Connected at the first check, since a world takes memory and most training makes none."""

    def is_stable(self, scene: Scene, stop_when_still: bool = False) -> bool:
        """In a fresh world with every object free, nothing overlaps by more than 3 mm or moves 5 mm in 2 s."""
        client = self._client = self._client or Client(pybullet)
        clear(client)
        support = add_support(client, scene.support)
        bodies = [client.loadURDF(str(item.urdf(self._physics)), *pose) for item, pose in scene.placed]
        if any_overlap(client, [support, *bodies]):
            return False

        def outlines() -> np.ndarray:
            """An object that turns on the spot has moved too."""
            poses = [Pose(*client.getBasePositionAndOrientation(body)) for body in bodies]
            return np.vstack(
                [pose.apply(item.points[:16]) for pose, (item, _) in zip(poses, scene.placed, strict=True)]
            )

        start = now = outlines()
        for check in range(_CHECKS):
            run_for(client, STABLE_WAIT_S / _CHECKS)
            before, now = now, outlines()
            if np.linalg.norm(now - start, axis=1).max() > STABLE_DRIFT_M:
                return False
            if stop_when_still and check > 0 and np.abs(now - before).max() < _STILL_M:
                break
        return True

    def close(self) -> None:
        if self._client is not None:
            self._client.close()


def add_support(client: Client, support: Support) -> int:
    if support.shape is not None:
        return client.loadURDF(str(support.shape.urdf("source")))
    shape = client.createCollisionShape(pybullet.GEOM_BOX, halfExtents=support.half_extents)
    return client.createMultiBody(0, shape, basePosition=(0, 0, support.half_extents[2]))
