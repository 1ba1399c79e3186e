"""PyBullet for `tight` and `pile`, where objects lean on each other and bear each other's weight."""

import itertools
import math
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pybullet

from cluttergen.assets.object_asset import ObjectAsset
from cluttergen.assets.physics import RATE_HZ, STABLE_DRIFT_M, STABLE_WAIT_S, any_overlap, run_for
from cluttergen.assets.poses import AT_ORIGIN, Pose
from cluttergen.assets.resting import set_joints
from cluttergen.config import TaskConfig
from cluttergen.sim.world import World
from cluttergen.task.arrangements import TOUCHING_M
from cluttergen.task.attempt import Attempt
from cluttergen.task.region import Placement, Scene
from common.cli.stdout import quiet_stdout

_SNAP_M, _SNAPS, _GAP_M = 0.015, 4, 0.0008
_OVERLAP_M = 0.0015
_WINDOW = 12
"""Steps between two looks at the bodies."""
_STILL_M, _STRAYED_M, _BORNE_M = 0.0001, 0.08, 0.001
"""An object is still if it moves less in a window, has strayed if it gets so far, and is borne if none gives more."""
_LOAD_WINDOWS, _RECENT_WINDOWS, _WAIT_WINDOWS = 3, 5, round(STABLE_WAIT_S * RATE_HZ / _WINDOW)
_RELAXATIONS, _SAFE_DRIFT_M = 3, 0.7 * STABLE_DRIFT_M
"""With room to spare, since a pile never moves twice in quite the same way."""


class PileWorld(World):
    """Objects have the shapes that their scene files name, whatever the task's physics."""

    def __init__(self, task: TaskConfig) -> None:
        self._sources = SourceWorld(task.replace(rendering=False))
        super().__init__(task)

    def attempt(self, scene: Scene, item: ObjectAsset, pose: Pose, tracked: bool = False) -> Attempt:
        """Slide `item` against a neighbour that is near, let it settle, and then see whether the others bear it."""
        support, *others, body = self._arrange(scene.support, [*scene.placed, Placement(item, pose)])
        pose, client = self._snap(body, pose, others), self._client
        if any(client.getClosestPoints(body, other, -_OVERLAP_M) for other in (*others, support)):
            return Attempt(False, pose, 0, 0.0)
        self._set_free({body})
        start = before = item.extremes_at(pose)
        steps, streak, motion = 0, 0, 0.0
        while streak < 2:
            self._run_window()
            now = item.extremes_at(pose := self._pose(body))
            moved_m = float(np.abs(now - before).max())
            steps, streak, before = steps + _WINDOW, streak + 1 if moved_m < _STILL_M else 0, now
            motion += moved_m * RATE_HZ
            if streak < 2 and (steps >= self._task.max_traj_history_len or np.abs(now - start).max() > _STRAYED_M):
                return Attempt(False, pose, steps, motion)
        touched = [other for other in others if client.getClosestPoints(body, other, TOUCHING_M)]
        placements = dict(zip(others, scene.placed, strict=True)) | {body: Placement(item, pose)}
        return Attempt(self._is_borne(body, placements), pose, steps, motion, touches=bool(touched))

    def relaxed(self, scene: Scene, shortcuts: bool) -> Scene | None:
        return self._sources.relaxed(scene, shortcuts)

    def empty(self) -> None:
        super().empty()
        self._sources.empty()

    def close(self) -> None:
        super().close()
        self._sources.close()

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
            self._poses[body] = pose = pose._replace(position=position)
            self._client.resetBasePositionAndOrientation(body, *pose)
        return pose

    def _is_borne(self, body: int, placements: dict[int, Placement]) -> bool:
        """Free all that the body presses on, and all that those touch, and see that nothing gives way."""
        contacts = self._client.getContactPoints(body)
        pressed = {point[2] for point in contacts if point[9] > 0} & placements.keys()
        if not pressed:
            return True
        pairs = itertools.product(pressed, placements.keys() - pressed - {body})
        free = {body, *pressed, *(other for one, other in pairs if self._client.getClosestPoints(one, other, 0.0003))}
        self._set_free(free)
        for _ in range(_LOAD_WINDOWS):
            self._run_window()
            for each in free:
                item, pose = placements[each]
                if np.abs(item.extremes_at(self._pose(each)) - item.extremes_at(pose)).max() > _BORNE_M:
                    return False
        return True

    def _pose(self, body: int) -> Pose:
        return Pose(*self._client.getBasePositionAndOrientation(body))

    def _run_window(self) -> None:
        run_for(self._client, _WINDOW / RATE_HZ)
        if self._task.rendering and self._task.realtime:
            time.sleep(_WINDOW / RATE_HZ)


class SourceWorld(World):
    """Whole scenes with every object free, and loaded from the user's own URDF where a scene file names that."""

    def relaxed(self, scene: Scene, shortcuts: bool) -> Scene | None:
        """The scene if it is stable, or as it has come to lie if that is, or else None."""
        for _ in range(_RELAXATIONS):
            support, *bodies = self._load_afresh(scene)
            if any_overlap(self._client, [support, *bodies]):
                return None
            drifts_m = [0.0]
            for drift_m in self._drifts(bodies, scene):
                drifts_m.append(drift_m)
                if drift_m > _STRAYED_M:
                    return None
                if shortcuts and _has_ended(drifts_m):
                    break
            if max(drifts_m) < _SAFE_DRIFT_M:
                return scene
            items = [item for item, _ in scene.placed]
            scene = scene._replace(placed=list(map(Placement, items, map(self._pose, bodies, items))))
        return None

    def empty(self) -> None:
        super().empty()
        self._offsets: dict[ObjectAsset, Pose] = {}
        """The frame by which PyBullet moves each item, in the item's body frame."""

    def _load_afresh(self, scene: Scene) -> list[int]:
        """Parking the bodies makes PyBullet forget their contacts. Loading a scan again would take 60 ms."""
        self._arrange(scene.support, [])
        self._client.performCollisionDetection()
        bodies = self._arrange(scene.support, scene.placed)
        self._set_free(set(bodies[1:]))
        for body, (item, pose) in zip(bodies[1:], scene.placed, strict=True):
            self._client.resetBasePositionAndOrientation(body, *pose.then(self._offsets[item]))
            set_joints(self._client.id, body, item.joints)
        return bodies

    def _load(self, item: ObjectAsset) -> int:
        if item.source_urdf is None or not Path(item.source_urdf).is_file():
            self._offsets[item] = AT_ORIGIN
            return super()._load(item)
        with quiet_stdout(discard=True):
            flags = pybullet.URDF_IGNORE_VISUAL_SHAPES
            body = self._client.loadURDF(item.source_urdf, globalScaling=item.scale, flags=flags)
        self._offsets[item] = item.source_pose.then(Pose(*self._client.getBasePositionAndOrientation(body)))
        return body

    def _pose(self, body: int, item: ObjectAsset) -> Pose:
        return Pose(*self._client.getBasePositionAndOrientation(body)).then(self._offsets[item].inverse())

    def _drifts(self, bodies: list[int], scene: Scene) -> Iterator[float]:
        """How far the point that has moved most is from where it began, after each window of the wait."""

        def points() -> np.ndarray:
            rows = []
            for body, (item, _) in zip(bodies, scene.placed, strict=True):
                links = self._client.getLinkStates(body, range(self._client.getNumJoints(body))) if item.joints else ()
                rows += [item.extremes_at(self._pose(body, item)), *(link[0] for link in links or ())]
            return np.vstack(rows)

        start = points()
        for _ in range(_WAIT_WINDOWS):
            run_for(self._client, _WINDOW / RATE_HZ)
            yield float(np.linalg.norm(points() - start, axis=1).max())


def _has_ended(drifts_m: list[float]) -> bool:
    """Whether the latest drift, kept up for the rest of the wait, would change nothing that matters."""
    recent, windows_left = drifts_m[-_RECENT_WINDOWS - 1 :], _WAIT_WINDOWS + 1 - len(drifts_m)
    to_come_m = (max(recent) - min(recent)) * windows_left / _RECENT_WINDOWS
    return len(drifts_m) > 2 * _RECENT_WINDOWS and to_come_m < max(_SAFE_DRIFT_M - max(drifts_m), _SAFE_DRIFT_M / 3)
