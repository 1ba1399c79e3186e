"""What a policy sees of an episode: a compact view for the grid policy, or the paper's full one."""

import collections
import functools
from typing import NamedTuple

import numpy as np
import trimesh
from scipy.spatial.distance import cdist

from cluttergen.assets.furniture.levels import Level
from cluttergen.assets.object_asset import MARGIN_M, ObjectAsset
from cluttergen.assets.poses import Pose
from cluttergen.assets.supports import Support
from cluttergen.config import EnvConfig, TaskConfig
from cluttergen.task.attempt import Attempt
from cluttergen.task.region import Region, Scene, turn

PADDING, OBSTACLE, FAILED_SPOT = 0.0, 1.0, -1.0
"""What a point of the compact scene is, in its fourth column."""

REGION_HALF_EXTENTS, OBJECT_HALF_EXTENTS, OBJECT_RADIUS, RADII_TO_COME = slice(0, 3), slice(3, 6), 6, slice(7, 10)
RESTING_ACTION, COUNTS, CONTEXT_SIZE = 10, slice(11, 14), 14
"""The parts of the compact `context`. The counts are of failures, placed objects and objects to come."""

FAR_M = 0.3
"""The clearance map's largest distance."""

REGION_SIZE, ACTION_SIZE, TRACK_WIDTH = 10, 4, 13

_RELEASE_GAP_M = 0.0001
"""Measured: from just under one step of free fall above the surface, objects are settled soonest and most often."""

Arrays = dict[str, np.ndarray]


class PlacementStep(NamedTuple):
    """The object that is to be placed, and where."""

    scene: Scene
    item: ObjectAsset
    to_come: list[ObjectAsset]
    region: Region
    level: Level


class Observer:
    """Follows one episode. This one shows only how many objects are to come."""

    track_steps = 0
    """The steps of an attempt that it needs the track of."""

    def __init__(self) -> None:
        self.shapes: dict[str, tuple[int, ...]] = {"context": (1,)}

    def begin(self, now: PlacementStep) -> None:
        self._now = now

    def record(self, action: np.ndarray, release: Pose, attempt: Attempt) -> None:
        """Take in an attempt at the present object."""

    def observe(self) -> Arrays:
        return {"context": np.array([len(self._now.to_come)], np.float32)}


class CompactObserver(Observer):
    """Lengths are in the region's frame, with z from the level that the object is meant for.

    `scene` has points of the obstacles on that level, and the spots that have failed. `clearance` has, for each cell of
    the region, the vector from its centre to the nearest obstacle. `object` has points about the object's centre.
    """

    def __init__(self, task: TaskConfig, config: EnvConfig, has_walls: bool) -> None:
        self._config, side = config, config.grid_cells
        wanted = task.num_objects * config.max_num_obj_points + has_walls * config.max_num_qr_scene_points
        self._room = min(wanted, config.max_num_scene_points)
        self.shapes = {
            "scene": (self._room + config.remembered_attempts, 4),
            "clearance": (side, side, 2),
            "object": (2 * config.max_num_obj_points, 3),
            "context": (CONTEXT_SIZE,),
        }
        self._clouds: list[np.ndarray] = []

    def begin(self, now: PlacementStep) -> None:
        self._now = now
        self._failed_spots: collections.deque[np.ndarray] = collections.deque(maxlen=self._config.remembered_attempts)
        item, region, level, placed = now.item, now.region, now.level, now.scene.placed
        count = self._config.max_num_obj_points
        self._clouds += [pose.apply(other.points[:count]) for other, pose in placed[len(self._clouds) :]]
        clouds = [cloud for cloud in self._clouds if 0 < cloud[:, 2].mean() - level.height_m < level.headroom_m]
        points = _thinned(np.vstack([level.obstacles[: self._config.max_num_qr_scene_points], *clouds]), self._room)
        self._obstacles = self._above_level(points)
        self._clearance = _clearance(self._obstacles[:, :2], region.half_extents[:2], self._config.grid_cells)
        resting_m = level.height_m + item.half_extents[2] + MARGIN_M + _RELEASE_GAP_M
        resting_action = 0.5 + (resting_m - region.centre[2]) / (2 * region.half_extents[2])
        radii = sorted([0.0] * 3 + [other.radius for other in now.to_come], reverse=True)[:3]
        self._context = [*region.half_extents, *item.half_extents, item.radius, *radii, resting_action]

    def record(self, action: np.ndarray, release: Pose, attempt: Attempt) -> None:
        if not attempt.settled:
            self._failed_spots.append(self._above_level(release.apply(self._now.item.centre)))

    def observe(self) -> Arrays:
        now, scene, obstacles = self._now, np.zeros(self.shapes["scene"], np.float32), len(self._obstacles)
        scene[:obstacles, :3], scene[:obstacles, 3] = self._obstacles, OBSTACLE
        for row, spot in enumerate(self._failed_spots, obstacles):
            scene[row] = *spot, FAILED_SPOT
        counts = len(self._failed_spots), len(now.scene.placed), len(now.to_come)
        return {
            "scene": scene,
            "clearance": self._clearance.copy(),
            "object": object_cloud(now.item, self._config),
            "context": np.array([*self._context, *counts], np.float32),
        }

    def _above_level(self, points: np.ndarray) -> np.ndarray:
        region = self._now.region
        return region.from_world(points) + np.array([0, 0, region.centre[2] - self._now.level.height_m])


class FullObserver(Observer):
    """The paper's observation, with clouds and tracks in the region's frame.

    `history` has a row for each of the latest attempts, newest last: the region, the action, and the object's track
    with zeros in front. `region` is the present one: position, quaternion and half extents.
    """

    def __init__(self, task: TaskConfig, config: EnvConfig) -> None:
        self._config, self.track_steps = config, 0 if config.open_loop else _track_steps(task, config)
        wanted = task.num_objects * config.max_num_obj_points + config.max_num_qr_scene_points
        self.shapes = {
            "scene": (min(wanted, config.max_num_scene_points), 3),
            "object": (2 * config.max_num_obj_points, 3),
            "region": (REGION_SIZE,),
            "history": history_shape(task, config),
        }
        self._history = np.zeros(self.shapes["history"], np.float32)

    def begin(self, now: PlacementStep) -> None:
        self._now, region, count = now, now.region, self._config.max_num_obj_points
        self._region = np.array(
            [*region.centre, 0, 0, np.sin(region.yaw / 2), np.cos(region.yaw / 2), *region.half_extents]
        )
        clouds = [pose.apply(item.points[:count]) for item, pose in now.scene.placed]
        points = np.vstack([surface_points(now.scene.support, self._config.max_num_qr_scene_points), *clouds])
        points = region.from_world(_thinned(points, self.shapes["scene"][0])).astype(np.float32)
        # Repeating a point changes nothing for a PointNet.
        self._scene = np.pad(points, [(0, self.shapes["scene"][0] - len(points)), (0, 0)], "edge")

    def record(self, action: np.ndarray, release: Pose, attempt: Attempt) -> None:
        if self._config.open_loop:
            return
        row = np.zeros(self._history.shape[1], np.float32)
        row[: REGION_SIZE + ACTION_SIZE] = *self._region, *action
        if attempt.track is not None:
            row[-attempt.track.size :] = _track_in(self._now.region, attempt.track).ravel()
        self._history = np.vstack([self._history[1:], row])

    def observe(self) -> Arrays:
        return {
            "scene": self._scene.copy(),
            "object": object_cloud(self._now.item, self._config),
            "region": self._region.astype(np.float32),
            "history": self._history.copy(),
        }


def history_shape(task: TaskConfig, config: EnvConfig) -> tuple[int, int]:
    return max(config.remembered_attempts, 1), REGION_SIZE + ACTION_SIZE + _track_steps(task, config) * TRACK_WIDTH


def _track_in(region: Region, track: np.ndarray) -> np.ndarray:
    """A track [steps, 13] in the region's frame."""
    # The product of quaternions is written as a matrix, since SciPy's would cost a tenth of a whole attempt.
    cos, sin = np.cos(region.yaw / 2), np.sin(region.yaw / 2)
    product = np.array([[cos, -sin, 0, 0], [sin, cos, 0, 0], [0, 0, cos, sin], [0, 0, -sin, cos]])
    velocities = (track[:, 7:].reshape(-1, 3) @ turn(region.yaw)).reshape(-1, 6)
    return np.hstack([region.from_world(track[:, :3]), track[:, 3:7] @ product, velocities])


def _track_steps(task: TaskConfig, config: EnvConfig) -> int:
    return min(config.track_steps or task.max_traj_history_len, task.max_traj_history_len)


def object_cloud(item: ObjectAsset, config: EnvConfig) -> np.ndarray:
    return (item.points[: 2 * config.max_num_obj_points] - item.centre).astype(np.float32)


def _thinned(points: np.ndarray, count: int) -> np.ndarray:
    return points if len(points) <= count else points[np.linspace(0, len(points) - 1, count).astype(int)]


def _clearance(points: np.ndarray, half_extents: np.ndarray, side: int) -> np.ndarray:
    if not len(points):
        return np.full((side, side, 2), FAR_M, np.float32)
    centres = _cell_centres(side) * half_extents
    vectors = points[cdist(centres, points, "sqeuclidean").argmin(1)] - centres
    return vectors.clip(-FAR_M, FAR_M).astype(np.float32).reshape(side, side, 2)


@functools.cache
def _cell_centres(side: int) -> np.ndarray:
    centres = (np.arange(side) + 0.5) * 2 / side - 1
    return np.stack(np.meshgrid(centres, centres, indexing="ij"), 2).reshape(-1, 2)


@functools.lru_cache(maxsize=64)
def surface_points(support: Support, count: int) -> np.ndarray:
    return trimesh.sample.sample_surface(support.mesh, count, seed=0)[0]
