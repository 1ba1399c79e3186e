"""PyBullet: releasing an object among those that are placed."""

import math
import operator
import time

import numpy as np
import pybullet

from cluttergen.assets.object_asset import ObjectAsset
from cluttergen.assets.physics import RATE_HZ, clear
from cluttergen.assets.poses import AT_ORIGIN, Pose
from cluttergen.assets.supports import Support
from cluttergen.config import TaskConfig
from cluttergen.sim.stability import StabilityChecker, add_support
from cluttergen.sim.support_contact import is_supported
from cluttergen.task.attempt import Attempt
from cluttergen.task.region import Placement, Scene
from common.sim.bullet import Client

_RELEASE_OVERLAP_M = 0.001
"""With prepared physics, a release pose that overlaps anything by more than this fails without being simulated."""
_MAX_BODIES = 64
"""Every body slows each step a little, and removing one leaks memory, so a world that outgrows this starts afresh."""


class World:
    """One simulation, which any number of envs can take turns in. Each body is loaded once and then moved."""

    def __init__(self, task: TaskConfig) -> None:
        self._task, self._client = task, Client(pybullet, "--rendering" if task.rendering else None)
        self.stability = StabilityChecker(task.physics)
        self.empty()

    def attempt(self, scene: Scene, item: ObjectAsset, pose: Pose, tracked: bool = False) -> Attempt:
        """Release `item` in the scene, whose objects are back at their poses for the next attempt."""
        support, *others, body = self._arrange(scene.support, [*scene.placed, Placement(item, pose)])
        if self._task.physics == "prepared" and any(
            self._client.getClosestPoints(body, other, -_RELEASE_OVERLAP_M) for other in (*others, support)
        ):
            return Attempt(False, pose, 0, 0.0)
        self._set_free({body} if self._task.physics == "prepared" else {body, *others})
        attempt = self._settle(body, tracked)
        if attempt.settled and self._task.physics == "prepared":
            self._park(body)
            return attempt._replace(settled=is_supported(self._client, item.feet, attempt.pose))
        return attempt

    def relaxed(self, scene: Scene, shortcuts: bool) -> Scene | None:
        """A whole scene as it is to be kept, or None if it is not stable."""
        return scene if self.stability.is_stable(scene, shortcuts) else None

    def empty(self) -> None:
        clear(self._client)
        self._bodies: dict[tuple[ObjectAsset, int], int] = {}
        self._supports: dict[Support, int] = {}
        self._masses: dict[int, float] = {}
        self._poses: dict[int, Pose] = {}
        """The poses of the bodies that are not parked out of the way."""
        self._free: set[int] = set()

    def close(self) -> None:
        self._client.close()
        self.stability.close()

    def _settle(self, body: int, tracked: bool) -> Attempt:
        """Step until the body has been settled for long enough. Untracked, stop when it no longer can be in time."""
        task, client_id = self._task, self._client.id
        (speed, spin), needed = task.vel_threshold, task.min_continue_stable_steps
        speed_change, spin_change = (limit / RATE_HZ for limit in task.acc_threshold)
        deadline = min(task.max_stable_steps + needed, task.max_traj_history_len)
        before, streak, motion, steps, track = (0.0,) * 6, 0, 0.0, 0, []
        # Plain floats and direct calls: this loop is most of an env step, and NumPy would triple its cost.
        while streak < needed and (
            steps < task.max_traj_history_len if tracked else steps - streak <= deadline - needed
        ):
            pybullet.stepSimulation(client_id)
            linear, angular = pybullet.getBaseVelocity(body, client_id)
            now = linear + angular
            sizes, changes = list(map(abs, now)), list(map(abs, map(operator.sub, now, before)))
            slow = max(sizes[:3]) < speed and max(sizes[3:]) < spin
            steady = max(changes[:3]) < speed_change and max(changes[3:]) < spin_change
            before, streak, motion, steps = now, streak + 1 if slow and steady else 0, motion + sum(sizes), steps + 1
            if tracked:
                position, quaternion = pybullet.getBasePositionAndOrientation(body, client_id)
                track.append(position + quaternion + now)
            if task.rendering and task.realtime:
                time.sleep(1 / RATE_HZ)
        pose = Pose(*self._client.getBasePositionAndOrientation(body))
        return Attempt(
            streak == needed and steps <= deadline, pose, steps, motion, np.array(track) if tracked else None
        )

    def _arrange(self, support: Support, placements: list[Placement]) -> list[int]:
        """Put the support in place and a body at each placement, at rest, and park all others."""
        if len(self._bodies) > max(_MAX_BODIES, 2 * self._task.num_objects):
            self.empty()
        support_pose = AT_ORIGIN if support.shape else AT_ORIGIN._replace(position=(0, 0, support.half_extents[2]))
        poses, items = {self._support(support): support_pose}, [item for item, _ in placements]
        for index, (item, pose) in enumerate(placements):
            poses[self._body(item, items[:index].count(item))] = pose
        for body in self._poses.keys() - poses.keys():
            self._park(body)
        for body, pose in poses.items():
            if body in self._free or self._poses.get(body) != pose:
                self._client.resetBasePositionAndOrientation(body, *pose)
        self._poses = poses
        return list(poses)

    def _park(self, body: int) -> None:
        self._client.resetBasePositionAndOrientation(body, (10.0 * body, 0, -1000), (0, 0, 0, 1))
        del self._poses[body]

    def _support(self, support: Support) -> int:
        if support not in self._supports:
            self._supports[support] = add_support(self._client, support)
            distance_m, top_m = 2 * math.hypot(*support.half_extents[:2]), support.levels[-1].height_m
            self._client.resetDebugVisualizerCamera(distance_m, 60, -40, (0, 0, top_m))
        return self._supports[support]

    def _body(self, item: ObjectAsset, copy: int) -> int:
        if (item, copy) not in self._bodies:
            body = self._bodies[item, copy] = self._load(item)
            self._masses[body] = self._client.getDynamicsInfo(body, -1)[0]
            self._free.add(body)
        return self._bodies[item, copy]

    def _load(self, item: ObjectAsset) -> int:
        body = self._client.loadURDF(str(item.urdf(self._task.physics)))
        self._client.changeVisualShape(body, -1, rgbaColor=(*item.colour, 1))
        return body

    def _set_free(self, bodies: set[int]) -> None:
        for body in self._free ^ bodies:
            self._client.changeDynamics(body, -1, mass=self._masses[body] if body in bodies else 0)
        self._free = bodies
