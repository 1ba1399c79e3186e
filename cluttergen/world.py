"""PyBullet: releasing an object, and judging a whole scene."""

import itertools
import math
import time
from typing import NamedTuple

import numpy as np
import pybullet

from cluttergen.config import TaskConfig
from cluttergen.items import Item
from cluttergen.region import Placement, Pose
from common.bullet import Client

RATE_HZ = 240
_GRAVITY = 9.8
_SOUND_OVERLAP_M, _SOUND_DRIFT_M, _SOUND_WAIT_S = 0.003, 0.005, 2.0
_RELEASE_OVERLAP_M = 0.001
"""With prepared physics, a release pose that overlaps anything by more than this fails without being simulated."""
_MAX_BODIES = 64
"""Every body slows each step a little, and removing one leaks memory, so a world that outgrows this starts afresh."""


class Attempt(NamedTuple):
    calm: bool
    pose: Pose
    """Where the object ended."""
    steps: int
    motion: float
    """The absolute velocity components, summed over the steps."""


class World:
    """One simulation, which any number of envs can take turns in. Each body is loaded once and then moved."""

    def __init__(self, task: TaskConfig) -> None:
        self._task = task
        self._client = Client(pybullet, "--rendering" if task.rendering else None)
        self._judge: Client | None = None
        self.empty()

    def attempt(self, placed: list[Placement], item: Item, pose: Pose) -> Attempt:
        """Release `item` among the placed objects. They are back at their poses for the next attempt."""
        *others, body = self._arrange([*placed, Placement(item, pose)])
        if self._task.physics == "prepared" and any(
            self._client.getClosestPoints(body, other, -_RELEASE_OVERLAP_M) for other in (self._table, *others)
        ):
            return Attempt(False, pose, 0, 0.0)
        self._set_free({body} if self._task.physics == "prepared" else {body, *others})
        calm, steps, motion = self._settle(body)
        return Attempt(calm, Pose(*self._client.getBasePositionAndOrientation(body)), steps, motion)

    def is_sound(self, placed: list[Placement]) -> bool:
        """In a fresh world with every object free, nothing overlaps by more than 3 mm or moves 5 mm in 2 s."""
        client = self._judge = self._judge or Client(pybullet)
        table = _furnish(client, self._task)
        bodies = [client.loadURDF(str(item.urdf(self._task.physics)), *pose) for item, pose in placed]
        if any(
            client.getClosestPoints(*pair, -_SOUND_OVERLAP_M) for pair in itertools.combinations([table, *bodies], 2)
        ):
            return False
        # Points on the outline, since an object that turns on the spot has moved too.
        starts = [pose.apply(item.points[:16]) for item, pose in placed]
        for _ in range(4):
            for _ in range(round(_SOUND_WAIT_S * RATE_HZ / 4)):
                client.stepSimulation()
            for body, (item, _), start in zip(bodies, placed, starts, strict=True):
                now = Pose(*client.getBasePositionAndOrientation(body)).apply(item.points[:16])
                if np.linalg.norm(now - start, axis=1).max() > _SOUND_DRIFT_M:
                    return False
        return True

    def close(self) -> None:
        for client in (self._client, self._judge):
            if client is not None:
                client.close()

    def _settle(self, body: int) -> tuple[bool, int, float]:
        """Step until the body has been calm for long enough, or no longer can be in time."""
        task, client_id = self._task, self._client.id
        (speed, spin), needed = task.vel_threshold, task.min_continue_stable_steps
        speed_change, spin_change = (limit / RATE_HZ for limit in task.acc_threshold)
        deadline = min(task.max_stable_steps + needed, task.max_traj_history_len)
        before, streak, motion, steps = (0.0,) * 6, 0, 0.0, 0
        # Plain floats and direct calls: this loop is most of an env step, and NumPy would triple its cost.
        while streak < needed and steps + needed - streak <= deadline:
            pybullet.stepSimulation(client_id)
            linear, angular = pybullet.getBaseVelocity(body, client_id)
            now = linear + angular
            sizes, changes = [abs(value) for value in now], [abs(a - b) for a, b in zip(now, before, strict=True)]
            slow = max(sizes[:3]) < speed and max(sizes[3:]) < spin
            steady = max(changes[:3]) < speed_change and max(changes[3:]) < spin_change
            before, streak, motion, steps = now, streak + 1 if slow and steady else 0, motion + sum(sizes), steps + 1
            if task.rendering and task.realtime:
                time.sleep(1 / RATE_HZ)
        return streak == needed, steps, motion

    def empty(self) -> None:
        """Start afresh, with the table alone."""
        self._table = _furnish(self._client, self._task)
        self._bodies: dict[tuple[Item, int], int] = {}
        self._masses: dict[int, float] = {}
        self._present: set[int] = set()
        self._free: set[int] = set()

    def _arrange(self, placements: list[Placement]) -> list[int]:
        """Put a body at each placement, at rest, and park the others."""
        if len(self._bodies) > max(_MAX_BODIES, 2 * self._task.num_objects):
            self.empty()
        items = [item for item, _ in placements]
        bodies = [self._body(item, items[:index].count(item)) for index, item in enumerate(items)]
        for body in self._present - set(bodies):
            self._client.resetBasePositionAndOrientation(body, (10.0 * body, 0, -1000), (0, 0, 0, 1))
        for body, (_, pose) in zip(bodies, placements, strict=True):
            self._client.resetBasePositionAndOrientation(body, *pose)
        self._present = set(bodies)
        return bodies

    def _body(self, item: Item, copy: int) -> int:
        if (item, copy) not in self._bodies:
            body = self._bodies[item, copy] = self._client.loadURDF(str(item.urdf(self._task.physics)))
            self._client.changeVisualShape(body, -1, rgbaColor=(*item.colour, 1))
            self._masses[body] = item.mass_kg
            self._free.add(body)
        return self._bodies[item, copy]

    def _set_free(self, bodies: set[int]) -> None:
        for body in self._free ^ bodies:
            self._client.changeDynamics(body, -1, mass=self._masses[body] if body in bodies else 0)
        self._free = bodies


def _furnish(client: Client, task: TaskConfig) -> int:
    """Empty the world and add the table. There is no floor, so what falls off is never calm."""
    client.resetSimulation()
    client.setGravity(0, 0, -_GRAVITY)
    client.setPhysicsEngineParameter(fixedTimeStep=1 / RATE_HZ, deterministicOverlappingPairs=1)
    height_m = task.table_half_extents[2]
    client.resetDebugVisualizerCamera(2 * math.hypot(*task.table_half_extents[:2]), 60, -40, (0, 0, 2 * height_m))
    shape = client.createCollisionShape(pybullet.GEOM_BOX, halfExtents=task.table_half_extents)
    return client.createMultiBody(0, shape, basePosition=(0, 0, height_m))
