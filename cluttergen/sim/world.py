"""PyBullet: releasing an object among those that are placed."""

import operator
import time

import numpy as np
import pybullet

from cluttergen.assets.object_asset import ObjectAsset
from cluttergen.assets.physics import RATE_HZ
from cluttergen.assets.poses import Pose
from cluttergen.config import TaskConfig
from cluttergen.sim.bodies import Bodies
from cluttergen.sim.stability import StabilityCheck
from cluttergen.sim.support_contact import is_supported
from cluttergen.task.attempt import Attempt
from cluttergen.task.region import Placement, Scene

_RELEASE_OVERLAP_M = 0.001
"""With prepared physics, a release pose that overlaps anything by more than this fails without being simulated."""
_NEAR_M = 0.005


class World:
    """One simulation, which any number of envs can take turns in. It settles an object by the paper's rule."""

    stability = StabilityCheck()

    def __init__(self, task: TaskConfig) -> None:
        self._task, self._bodies = task, Bodies(task)
        self._client = self._bodies.client
        # The original allows one step more than its settings say.
        slack = task.max_stable_steps + (task.physics == "source")
        self._most_unsettled_steps = min(slack, task.max_traj_history_len - task.min_continue_stable_steps)
        self._checked: Bodies | None = None
        """The world of the stability check. It is made at the first, since it takes memory and training makes none."""

    def attempt(self, scene: Scene, item: ObjectAsset, pose: Pose, track_steps: int = 0) -> Attempt:
        """Release `item` in the scene, whose objects are back at their poses for the next attempt."""
        support, *others, body = self._bodies.arrange(scene.support, [*scene.placed, Placement(item, pose)])
        if self._task.physics == "prepared" and self._overlaps(body, [*others, support], _RELEASE_OVERLAP_M):
            return Attempt(False, pose, 0, 0.0)
        self._bodies.set_free({body} if self._task.physics == "prepared" else {body, *others})
        attempt = self._settle(body, track_steps, self._most_unsettled_steps)
        if attempt.settled and self._task.physics == "prepared":
            self._bodies.park(body)
            return attempt._replace(settled=is_supported(self._client, item.feet, attempt.pose))
        return attempt

    def hasty_attempt(self, scene: Scene, item: ObjectAsset, pose: Pose, track_steps: int) -> Attempt:
        """A cheaper attempt with source physics, for training only, since its outcome can differ.

        Only the objects that nearly touch `item` take part, and a release that overlaps one fails as soon as its track
        is recorded. Fewer settled steps would be no safe shortcut: a scanned jug often starts to rock again.
        """
        _, *others, body = self._bodies.arrange(scene.support, [*scene.placed, Placement(item, pose)])
        is_hopeless = self._overlaps(body, others, _RELEASE_OVERLAP_M)
        near = [
            each for each, other in zip(scene.placed, others, strict=True) if self._overlaps(body, [other], -_NEAR_M)
        ]
        _, *others, body = self._bodies.arrange(scene.support, [*near, Placement(item, pose)])
        self._bodies.set_free({body, *others})
        return self._settle(body, track_steps, -1 if is_hopeless else self._most_unsettled_steps)

    def settled_scene(self, scene: Scene, stop_when_still: bool = False) -> Scene | None:
        """A whole scene as it is to be kept, or None if it is not stable."""
        self._checked = self._checked or Bodies(self._task.replace(rendering=False), self.stability.from_sources)
        return self.stability.settled_scene(self._checked, scene, stop_when_still)

    def clear(self) -> None:
        for bodies in filter(None, (self._bodies, self._checked)):
            bodies.clear()

    def close(self) -> None:
        for bodies in filter(None, (self._bodies, self._checked)):
            bodies.client.close()

    def _overlaps(self, body: int, others: list[int], depth_m: float) -> bool:
        return any(self._client.getClosestPoints(body, other, -depth_m) for other in others)

    def _settle(self, body: int, track_steps: int, most_unsettled: int) -> Attempt:
        """Step until the body has been settled for long enough. After the track, stop if it cannot be in time."""
        task, client_id = self._task, self._client.id
        (speed, spin), needed = task.vel_threshold, task.min_continue_stable_steps
        speed_change, spin_change = (limit / RATE_HZ for limit in task.acc_threshold)
        before, streak, motion, steps, track = (0.0,) * 6, 0, 0.0, 0, []
        # Plain floats and direct calls: this loop is most of an env step, and NumPy would triple its cost.
        while streak < needed and (steps < track_steps or steps - streak <= most_unsettled):
            pybullet.stepSimulation(client_id)
            linear, angular = pybullet.getBaseVelocity(body, client_id)
            now = linear + angular
            sizes, changes = list(map(abs, now)), list(map(abs, map(operator.sub, now, before)))
            slow = max(sizes[:3]) < speed and max(sizes[3:]) < spin
            steady = max(changes[:3]) < speed_change and max(changes[3:]) < spin_change
            before, streak, motion, steps = now, streak + 1 if slow and steady else 0, motion + sum(sizes), steps + 1
            if steps <= track_steps:
                position, quaternion = pybullet.getBasePositionAndOrientation(body, client_id)
                track.append(position + quaternion + now)
            if task.rendering and task.realtime:
                time.sleep(1 / RATE_HZ)
        settled = streak == needed and steps - streak <= most_unsettled
        return Attempt(settled, self._bodies.pose(body), steps, motion, np.array(track) if track else None)
