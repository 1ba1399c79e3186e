"""Settling objects that lean on each other and carry each other's weight."""

import itertools
import math
import time

import numpy as np

from cluttergen.assets.object_asset import ObjectAsset
from cluttergen.assets.physics import GRAVITY, RATE_HZ, STABLE_DRIFT_M, run_for
from cluttergen.assets.poses import Pose
from cluttergen.sim.stability import StabilityCheck
from cluttergen.sim.world import World
from cluttergen.task.attempt import Attempt
from cluttergen.task.region import Placement, Scene

_SNAP_M, _SNAPS, _GAP_M = 0.015, 4, 0.0008
_OVERLAP_M = 0.0015
_WINDOW = 12
"""Steps between two looks at the bodies."""
_STILL_M, _STRAYED_M, _GIVE_M = 0.0001, 0.08, 0.001
"""An object is still if it moves less in a window, and has strayed if it gets so far. Others may give by the last."""
_LOAD_TILTS = np.radians(5) * np.array([(1, 0), (-1, 0), (0, 1), (0, -1)])
"""How gravity leans in each window of the load test, so that what is only just balanced moves."""
_TOUCHING_M = 0.003


class ContactWorld(World):
    """Objects have the shapes that their scene files name, whatever the task's physics."""

    # With room to spare, since a pile never moves twice in quite the same way.
    stability = StabilityCheck(0.7 * STABLE_DRIFT_M, rounds=3, from_sources=True)

    def attempt(self, scene: Scene, item: ObjectAsset, pose: Pose, track_steps: int = 0) -> Attempt:
        """Slide `item` against a neighbour that is near, let it settle, and then see whether the others hold it up."""
        support, *others, body = self._bodies.arrange(scene.support, [*scene.placed, Placement(item, pose)])
        pose, client = self._snap(body, pose, others), self._client
        if self._overlaps(body, [*others, support], _OVERLAP_M):
            return Attempt(False, pose, 0, 0.0)
        self._bodies.set_free({body})
        start = before = item.extremes_at(pose)
        steps, streak, motion = 0, 0, 0.0
        while streak < 2:
            self._run_window()
            now = item.extremes_at(pose := self._bodies.pose(body))
            moved_m = float(np.abs(now - before).max())
            steps, streak, before = steps + _WINDOW, streak + 1 if moved_m < _STILL_M else 0, now
            motion += moved_m * RATE_HZ
            if streak < 2 and (steps >= self._task.max_traj_history_len or np.abs(now - start).max() > _STRAYED_M):
                return Attempt(False, pose, steps, motion)
        touches = any(client.getClosestPoints(body, other, _TOUCHING_M) for other in others)
        placements, points = dict(zip(others, scene.placed, strict=True)), client.getContactPoints(body)
        # A point has the other body third, and the normal force tenth.
        pressed = {point[2] for point in points if point[9] > 0} & placements.keys()
        carriers = [placements[other] for other in sorted(pressed)]
        holds = not pressed or self._neighbours_hold(body, pressed, placements | {body: Placement(item, pose)})
        return Attempt(holds, pose, steps, motion, None, touches, carriers)

    def _snap(self, body: int, pose: Pose, others: list[int]) -> Pose:
        """Close a small gap to the nearest object, or leave a small overlap, by moving sideways."""
        start = pose.position
        for _ in range(_SNAPS):
            points = [point for other in others for point in self._client.getClosestPoints(body, other, _SNAP_M)]
            *_, (x, y, _), gap_m = min(points, key=lambda point: point[8])[:9] if points else ((0, 0, 1), 0.0)
            if x * x + y * y < 0.25 or abs(gap_m - _GAP_M) < _GAP_M:
                break
            shift_m = (_GAP_M - gap_m) / (x * x + y * y)
            position = (pose.position[0] + shift_m * x, pose.position[1] + shift_m * y, pose.position[2])
            if math.dist(position, start) > 2 * _SNAP_M:
                break
            self._bodies.move(body, pose := pose._replace(position=position))
        return pose

    def _neighbours_hold(self, body: int, pressed: set[int], placements: dict[int, Placement]) -> bool:
        """Free all that the body presses on, and all that those touch, and see that nothing gives way."""
        pairs = itertools.product(pressed, placements.keys() - pressed - {body})
        free = {body, *pressed, *(other for one, other in pairs if self._client.getClosestPoints(one, other, 0.0003))}
        self._bodies.set_free(free)
        given_m = 0.0
        for x, y in _LOAD_TILTS:
            if given_m <= _GIVE_M:
                self._client.setGravity(GRAVITY * x, GRAVITY * y, -GRAVITY)
                self._run_window()
                given_m = max(self._moved_m(each, *placements[each]) for each in free)
        self._client.setGravity(0, 0, -GRAVITY)
        return given_m <= _GIVE_M

    def _moved_m(self, body: int, item: ObjectAsset, pose: Pose) -> float:
        return float(np.abs(item.extremes_at(self._bodies.pose(body)) - item.extremes_at(pose)).max())

    def _run_window(self) -> None:
        run_for(self._client, _WINDOW / RATE_HZ)
        if self._task.rendering and self._task.realtime:
            time.sleep(_WINDOW / RATE_HZ)
