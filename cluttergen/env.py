"""`ClutterGen-v0`."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces

from cluttergen.arrangements import ARRANGEMENTS
from cluttergen.assets.object_asset import ObjectAsset
from cluttergen.assets.pool import AssetPool
from cluttergen.assets.poses import Pose
from cluttergen.assets.preparation import load_pool
from cluttergen.assets.supports import Support, load_supports
from cluttergen.config import Config, EnvConfig, TaskConfig
from cluttergen.sim.rendering import render_scene
from cluttergen.sim.world import World
from cluttergen.task.attempt import Attempt
from cluttergen.task.observations import Arrays, PlacementStep
from cluttergen.task.overhang import outline_of
from cluttergen.task.region import Placement, Scene, Site, task_sites
from common.envs.gymnasium import GymnasiumEnvs
from common.errors import UserError, notice

INFO_KEYS = ("success", "item", "calm", "placed", "settle_steps", "site", "items", "poses", "spots")

_REACH_M = 0.02
"""How far beyond its outline a settling object is taken to reach, where the others are left out."""


class Stage(NamedTuple):
    """What training and generation change in the task. The default changes nothing."""

    num_objects: int | None = None
    check_stability: bool = True
    shortcuts: bool = False
    """Leave out of an attempt the objects beyond its reach, and end the check of a scene once all is still."""
    pool: list[ObjectAsset] | None = None
    sites: list[Site] | None = None
    required: Sequence[Sequence[int]] = ()
    """For each object that every scene has, those of the pool that can be it."""
    rounds: int = 1
    """An object that has used up its attempts starts over, on any level, until it has had so many rounds of them."""
    is_crowded: bool = False
    """Whether an earlier try at this scene ran out of room."""
    arrangements: Sequence[str] = ()
    """Each episode takes one of these in place of the task's arrangement."""
    hasty: bool = False
    """Make each attempt a `World.hasty_attempt`."""


class ClutterEnv(gymnasium.Env):
    """One step is one attempt. The action, in [0, 1]⁴, is the object's place in the region and its yaw.
    In `tight` and `pile` a fifth number chooses the face that is down.

    `cluttergen.task.observations` describes what is observed. `info["success"]` says that all objects are placed and
    that the scene is stable. Other keyword arguments are the fields of `TaskConfig` and `EnvConfig`.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 2}  # noqa: RUF012

    def __init__(
        self,
        objects: str | Path | Sequence[ObjectAsset] | None = None,
        supports: Sequence[Support] | None = None,
        render_mode: str | None = None,
        world: World | None = None,
        **settings: Any,
    ) -> None:
        env_settings = {name: settings.pop(name) for name in settings.keys() & EnvConfig().flat().keys()}
        self.task, self._config = TaskConfig().replace(**settings), EnvConfig(**env_settings)
        if objects is None or isinstance(objects, str | Path):
            self.task = self.task.replace(objects=objects)
            objects = load_pool(self.task)
        self._arrangement = ARRANGEMENTS[self.task.arrangement]
        assets = AssetPool(list(objects), load_supports(self.task) if supports is None else list(supports))
        self.pool, prepared_supports = self._arrangement.prepare(assets, self.task)
        self.sites = task_sites(self.task, prepared_supports)
        self.render_mode, self._world = render_mode, world or new_world(self.task)
        self.action_space = spaces.Box(0, 1, (self._arrangement.action_size,))
        self.configure(Stage())

    def configure(self, stage: Stage) -> None:
        """Set what the episodes that follow are like."""
        self.stage, self._episodes = stage, 0
        self._pool, self._sites = stage.pool or self.pool, stage.sites or self.sites
        self._has_walls = any(len(level.obstacles) for site in self._sites for level in site.support.levels)
        shapes = self._arrangement(1, self.np_random).observer(self.task, self._config, self._has_walls).shapes
        self.observation_space = spaces.Dict({name: spaces.Box(-np.inf, np.inf, shapes[name]) for name in shapes})

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Arrays, dict[str, Any]]:
        """A seed takes the pools back to their start, or to where they would be in `options["episode"]`."""
        super().reset(seed=seed)
        task, rng = self.task, self.np_random
        self._episodes = self._episodes if seed is None else (options or {}).get("episode", 0)
        batch, since = divmod(self._episodes, task.num_episode_to_replace_pool or 2**62)
        if since == 0 or seed is not None:
            # Distractors come last in the pool, and a scene has only those that it requires.
            labelled = sum(not item.is_distractor for item in self._pool)
            self._items_in_use = _take(labelled, task.num_pool_objs, task.random_select_objs_pool, batch, rng)
            self._sites_in_use = _take(
                len(self._sites), task.num_pool_scenes, task.random_select_scene_pool, batch, rng
            )
        self._episodes += 1
        count = min(self.stage.num_objects or task.num_objects, task.num_objects)
        mixed = self.stage.arrangements
        self._rules = (ARRANGEMENTS[mixed[int(rng.integers(len(mixed)))]] if mixed else self._arrangement)(count, rng)
        self._order = self._draw_objects(count)
        self._site_index = int(self._sites_in_use[rng.integers(len(self._sites_in_use))])
        self._site = self._sites[self._site_index].changed(rng)
        self.scene = Scene(self._site.support, [])
        self._observer = self._rules.observer(task, self._config, self._has_walls)
        self._circles: list[tuple[np.ndarray, float]] = []
        self._record = {
            "items": np.full(task.num_objects, -1),
            "poses": np.zeros((task.num_objects, 7), np.float32),
            "spots": np.zeros((task.num_objects, 2), np.float32),
        }
        self._settle_steps = 0
        self._take_next()
        return self._observer.observe(), {}

    def step(self, action: np.ndarray) -> tuple[Arrays, float, bool, bool, dict[str, Any]]:
        action = np.asarray(action, float)
        if action.shape != self.action_space.shape or not np.isfinite(action).all():
            raise UserError(f"{action} is not an action; give {self._arrangement.action_size} numbers from 0 to 1")
        config, stage, count, item = self._config, self.stage, len(self.scene.placed), self._current.item
        action = action.clip(0, 1)
        release, attempt = self._attempt(item, action)
        self._observer.record(action, release, attempt)
        if not config.quiet:
            outcome = "settled" if attempt.settled else "failed"
            notice(f"{item.name} at {action.round(3)}: {outcome} in {attempt.steps} steps")
        complete = attempt.settled and count + 1 == len(self._order)
        reward = 0.0 if config.open_loop else -config.vel_reward_scale * attempt.motion
        if attempt.settled:
            worth = self._rules.add(item, attempt.pose, self._current.level)
            reward += config.reward_pobj * (1 if complete and not config.last_object_bonus else worth)
            self._settle_steps += attempt.steps - self.task.min_continue_stable_steps
            self._keep(Placement(item, attempt.pose))
            if complete:
                self._observer.begin(self._current)
            else:
                self._take_next()
        else:
            reward -= config.failure_cost
            self._failures += 1
            rounds, trials = divmod(self._failures, self.task.max_trials)
            if trials == 0 and rounds < stage.rounds:
                self._take_next(self._failures)
        info = {
            "success": complete and (not stage.check_stability or self._is_stable()),
            "item": self._order[count],
            "calm": attempt.settled,
            "placed": len(self.scene.placed),
            "settle_steps": self._settle_steps,
            "site": self._site_index,
        } | {name: values.copy() for name, values in self._record.items()}
        is_over = complete or self._failures >= stage.rounds * self.task.max_trials
        return self._observer.observe(), reward, is_over, False, info

    def render(self) -> Any:
        return render_scene(self.scene)

    def close(self) -> None:
        self._world.close()

    def _draw_objects(self, count: int) -> list[int]:
        """The scene's objects, in the order in which they are placed."""
        rng, at_random = self.np_random, self.task.random_select_placing
        required = [int(rng.choice(choices)) for choices in self.stage.required]
        # A pool that is smaller than the scene is used several times over.
        draws = np.resize(self._items_in_use, max(len(self._items_in_use), count))
        others = (rng.permutation(draws) if at_random else draws).tolist()
        for index in required:
            if index in others:
                others.remove(index)
        order = [*required, *others][:count]
        order = rng.permutation(order).tolist() if required and at_random else order
        ranks = self._rules.order([self._pool[index] for index in order], self.stage.is_crowded) if at_random else None
        return order if ranks is None else [order[rank] for rank in ranks]

    def _attempt(self, item: ObjectAsset, action: np.ndarray) -> tuple[Pose, Attempt]:
        """Returns where the item was released, and what became of it."""
        rules = self._rules
        release = rules.release_pose(self._current.region, item, action)
        outline = outline_of(self.scene.support) if self.task.keep_inside or rules.keeps_inside else None
        if outline and not outline.holds(item, release := outline.pushed_in(item, release)):
            return release, Attempt(False, release, 0, 0.0)
        neighbours = self._within_reach(release, item) if self.stage.shortcuts else self.scene
        simulate = self._world.hasty_attempt if self.stage.hasty else self._world.attempt
        attempt = simulate(neighbours, item, release, self._observer.track_steps)
        counts = attempt.settled and (not outline or outline.holds(item, attempt.pose))
        return release, attempt._replace(settled=counts and rules.accepts(item, attempt, self._current.level))

    def _is_stable(self) -> bool:
        """A pile may first shift a little under its own weight, and is then kept as it lies."""
        scene = self._world.settled_scene(self.scene, self.stage.shortcuts)
        if scene is None or scene is self.scene:
            return scene is not None
        self.scene = scene
        self._record["poses"][: len(scene.placed)] = [np.concatenate(pose) for _, pose in scene.placed]
        return all(outline_of(scene.support).holds(*placement) for placement in scene.placed)

    def _take_next(self, failures: int = 0) -> None:
        item, *to_come = (self._pool[index] for index in self._order[len(self.scene.placed) :])
        level = self._site.draw_level(item, self.np_random)
        region = self._rules.region(self._site.region(item, self.scene.placed, level), level, item, self.scene.placed)
        self._current = PlacementStep(self.scene, item, to_come, region, level)
        self._failures = failures
        self._observer.begin(self._current)

    def _keep(self, placement: Placement) -> None:
        row, region, centre = len(self.scene.placed), self._current.region, placement.pose.apply(placement.item.centre)
        self._record["items"][row], self._record["poses"][row] = self._order[row], np.concatenate(placement.pose)
        self._record["spots"][row] = (region.from_world(centre)[:2] / region.half_extents[:2] + 1) / 2
        self.scene.placed.append(placement)

    def _within_reach(self, release: Pose, item: ObjectAsset) -> Scene:
        def circle(item: ObjectAsset, pose: Pose) -> tuple[np.ndarray, float]:
            return pose.apply(item.centre)[:2], self._rules.radius_m(item)

        centre, radius_m = circle(item, release)
        self._circles += [circle(*placement) for placement in self.scene.placed[len(self._circles) :]]
        near = [
            placement
            for placement, (other, other_radius_m) in zip(self.scene.placed, self._circles, strict=True)
            if math.dist(other, centre) < radius_m + other_radius_m + _REACH_M
        ]
        return self.scene._replace(placed=near)


def _take(size: int, count: int | None, at_random: bool, batch: int, rng: np.random.Generator) -> np.ndarray:
    """The indices of `count` out of `size`: a sample, or else the `batch`th lot in order."""
    if count is None or count >= size:
        return np.arange(size)
    return rng.choice(size, count, replace=False) if at_random else (batch * count + np.arange(count)) % size


def new_world(task: TaskConfig) -> World:
    return ARRANGEMENTS[task.arrangement].world(task)


def env_kwargs(config: Config, assets: AssetPool) -> dict[str, Any]:
    return config.task.flat() | config.env.flat() | {"objects": assets.pool, "supports": assets.supports}


def envs_in(world: World, config: Config, assets: AssetPool, count: int) -> list[ClutterEnv]:
    """`count` envs that share one PyBullet world."""
    return [ClutterEnv(world=world, **env_kwargs(config, assets)) for _ in range(count)]


def build_envs(config: Config, assets: AssetPool, count: int) -> GymnasiumEnvs:
    return GymnasiumEnvs(envs_in(new_world(config.task), config, assets, count), INFO_KEYS)
