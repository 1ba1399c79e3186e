"""`ClutterGen-v0`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from cluttergen.config import Config, EnvConfig, TaskConfig
from cluttergen.items import MARGIN_M, Item
from cluttergen.preparation import load_pool
from cluttergen.previews import render_scene
from cluttergen.region import Placement, Region
from cluttergen.world import World
from common.envs.gymnasium import GymnasiumEnvs
from common.errors import UserError

PADDING, OBSTACLE, FAILED_SPOT = 0.0, 1.0, -1.0
"""What a point of the scene is, in its fourth column."""

REGION_HALF_EXTENTS, OBJECT_HALF_EXTENTS, RESTING_ACTION, COUNTS = slice(0, 3), slice(3, 6), 6, slice(7, 10)
CONTEXT_SIZE = 10
"""The parts of the `context` observation. The counts are of failures, placed objects and objects to come."""

INFO_KEYS = ("success", "item", "calm", "placed", "settle_steps", "items", "poses")


class ClutterEnv(gymnasium.Env):
    """One step is one attempt. The action, in [0, 1]⁴, is the object's place in the region and its yaw.

    The observation has the `scene` as points in the region's frame, with z from its floor, the `object` as points
    about its centre, and the `context`. `info["success"]` says that all objects are placed and, with `check_sound`,
    that the scene is sound. Other keyword arguments are the fields of `TaskConfig` and `EnvConfig`.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 2}  # noqa: RUF012

    def __init__(
        self,
        objects: str | Path | Sequence[Item] | None = None,
        check_sound: bool = True,
        render_mode: str | None = None,
        world: World | None = None,
        **settings: Any,
    ) -> None:
        env_settings = {name: settings.pop(name) for name in settings.keys() & EnvConfig().flat().keys()}
        self.task, self._config = TaskConfig().replace(**settings), EnvConfig(**env_settings)
        if objects is None or isinstance(objects, str | Path):
            objects = load_pool(self.task.replace(objects=objects))
        self.pool = list(objects)
        self.render_mode, self._world = render_mode, world or World(self.task)
        self.configure(self.task.num_objects, check_sound)
        points = self._config.max_num_obj_points
        shapes = {
            "scene": (self.task.num_objects * points + self.task.max_trials, 4),
            "object": (2 * points, 3),
            "context": (CONTEXT_SIZE,),
        }
        self.observation_space = spaces.Dict({name: spaces.Box(-np.inf, np.inf, shapes[name]) for name in shapes})
        self.action_space = spaces.Box(0, 1, (4,))
        self._blank_scene = np.zeros(shapes["scene"], np.float32)

    def configure(self, num_objects: int, check_sound: bool) -> None:
        """Set the size of the scenes that follow, up to the task's, and whether they are checked."""
        self._num_objects, self._check_sound = min(num_objects, self.task.num_objects), check_sound

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        super().reset(seed=seed)
        # A pool that is smaller than the scene is used several times over.
        draws = np.arange(max(len(self.pool), self._num_objects)) % len(self.pool)
        self._order = (self.np_random.permutation(draws) if self.task.random_select_placing else draws)[
            : self._num_objects
        ]
        self.placed: list[Placement] = []
        self._poses = np.zeros((self.task.num_objects, 7), np.float32)
        self._items = np.full(self.task.num_objects, -1)
        self._points = np.empty((0, 3))
        self._settle_steps = 0
        self._take_next()
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple[dict[str, np.ndarray], float, bool, bool, dict[str, Any]]:
        action = np.asarray(action, float)
        if action.shape != (4,) or not np.isfinite(action).all():
            raise UserError(f"{action} is not an action; give four numbers from 0 to 1")
        count, item = len(self.placed), self._item
        release = self._region.release_pose(item, action.clip(0, 1))
        attempt = self._world.attempt(self.placed, item, release)
        complete = attempt.calm and count + 1 == len(self._order)
        reward = -self._config.vel_reward_scale * attempt.motion
        if attempt.calm:
            reward += self._config.reward_pobj * (len(self._order) if complete else 1)
            self.placed.append(Placement(item, attempt.pose))
            self._items[count], self._poses[count] = self._order[count], np.concatenate(attempt.pose)
            self._points = np.vstack([self._points, attempt.pose.apply(item.points[: self._config.max_num_obj_points])])
            self._settle_steps += attempt.steps - self.task.min_continue_stable_steps
            if not complete:
                self._take_next()
        else:
            reward -= self._config.failure_cost
            self._failed_spots.append(release.apply(item.centre))
        info = {
            "success": complete and (not self._check_sound or self._world.is_sound(self.placed)),
            "item": int(self._order[count]),
            "calm": attempt.calm,
            "placed": len(self.placed),
            "settle_steps": self._settle_steps,
            "items": self._items.copy(),
            "poses": self._poses.copy(),
        }
        return self._observe(), reward, complete or len(self._failed_spots) >= self.task.max_trials, False, info

    def render(self) -> Any:
        return render_scene(self.task, self.placed)

    def close(self) -> None:
        self._world.close()

    def _take_next(self) -> None:
        self._item = self.pool[self._order[len(self.placed)]]
        self._region = Region.on_table(self.task, self._item, self.placed)
        self._failed_spots: list[np.ndarray] = []

    def _observe(self) -> dict[str, np.ndarray]:
        item, region, scene = self._item, self._region, self._blank_scene.copy()
        points = np.vstack([self._points, *self._failed_spots])
        scene[: len(points), :3] = region.from_world(points) + np.array([0, 0, region.half_extents[2]])
        scene[: len(self._points), 3], scene[len(self._points) : len(points), 3] = OBSTACLE, FAILED_SPOT
        resting_action = (item.half_extents[2] + MARGIN_M) / (2 * region.half_extents[2])
        counts = len(self._failed_spots), len(self.placed), len(self._order) - len(self.placed)
        return {
            "scene": scene,
            "object": (item.points[: 2 * self._config.max_num_obj_points] - item.centre).astype(np.float32),
            "context": np.array([*region.half_extents, *item.half_extents, resting_action, *counts], np.float32),
        }


def env_kwargs(config: Config, pool: list[Item]) -> dict[str, Any]:
    return config.task.flat() | config.env.flat() | {"objects": pool}


def build_envs(config: Config, pool: list[Item], count: int) -> GymnasiumEnvs:
    """`count` envs that share one PyBullet world."""
    world = World(config.task)
    return GymnasiumEnvs([ClutterEnv(world=world, **env_kwargs(config, pool)) for _ in range(count)], INFO_KEYS)
