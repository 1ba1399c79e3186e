"""Judging a whole scene."""

import itertools

import numpy as np
import pybullet

from cluttergen.assets.physics import SOUND_DRIFT_M, SOUND_OVERLAP_M, SOUND_WAIT_S, clear, run_for
from cluttergen.assets.poses import Pose
from cluttergen.assets.supports import Support
from cluttergen.config import Physics
from cluttergen.task.region import Scene
from common.sim.bullet import Client

_LOOKS = 20
_STILL_M = 5e-5
"""Between two looks. At this pace a point moves a fifth of the limit in the whole wait."""


class Judge:
    def __init__(self, physics: Physics) -> None:
        self._physics, self._client = physics, Client(pybullet)

    def is_sound(self, scene: Scene, stop_when_still: bool = False) -> bool:
        """In a fresh world with every object free, nothing overlaps by more than 3 mm or moves 5 mm in 2 s."""
        client = self._client
        clear(client)
        support = add_support(client, scene.support)
        bodies = [client.loadURDF(str(item.urdf(self._physics)), *pose) for item, pose in scene.placed]
        if any(
            client.getClosestPoints(*pair, -SOUND_OVERLAP_M) for pair in itertools.combinations([support, *bodies], 2)
        ):
            return False

        def outlines() -> np.ndarray:
            """An object that turns on the spot has moved too."""
            poses = [Pose(*client.getBasePositionAndOrientation(body)) for body in bodies]
            return np.vstack(
                [pose.apply(item.points[:16]) for pose, (item, _) in zip(poses, scene.placed, strict=True)]
            )

        start = now = outlines()
        for look in range(_LOOKS):
            run_for(client, SOUND_WAIT_S / _LOOKS)
            before, now = now, outlines()
            if np.linalg.norm(now - start, axis=1).max() > SOUND_DRIFT_M:
                return False
            if stop_when_still and look > 0 and np.abs(now - before).max() < _STILL_M:
                break
        return True

    def close(self) -> None:
        self._client.close()


def add_support(client: Client, support: Support) -> int:
    if support.shape is not None:
        return client.loadURDF(str(support.shape.urdf("source")))
    shape = client.createCollisionShape(pybullet.GEOM_BOX, halfExtents=support.half_extents)
    return client.createMultiBody(0, shape, basePosition=(0, 0, support.half_extents[2]))
