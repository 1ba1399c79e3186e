"""Several CPU scenes stepped as one batch, for training."""

import functools
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from common.envs.base import Observation, Step, VecEnv, Wrapper, concatenate, select
from stack_cube import make_env
from stack_cube.assets.arm_model import REST_POSE
from stack_cube.config import ENV_ID
from stack_cube.sim.cpu_scene import CpuScene, read_scenes
from stack_cube.task.base import Task, total
from stack_cube.task.camera_views import Cameras, described
from stack_cube.task.control import next_targets
from stack_cube.task.episode_rules import EpisodeRules
from stack_cube.task.rules import CONFIRM_STEPS, Snapshot

REAL_START = 0
"""The `start` of an episode that begins as evaluation's do. The task's start states are numbered from 1."""
_START_TRIES = 4


class TaskTraits(NamedTuple):
    """What training must know of envs that may be in other processes."""

    cameras: Cameras
    expert: Any
    """Makes the task's expert from a `Kinematics` and a control mode. None if there is none."""
    start_states: tuple[str, ...]
    shaping: type[Wrapper] | None


class Transition(NamedTuple):
    obs: Observation
    reward_terms: dict[str, Tensor]
    success: Tensor
    failed: Tensor
    grasping: Tensor


class CpuVecEnv(VecEnv):
    """Step SAPIEN scenes directly. On a CPU, ManiSkill holds one scene and spends most of a step on tiny tensors.

    It has the same scenes, controller and `Task`. Observations are those of `obs_mode="rgb+state"`. A success counts,
    and earns `success_bonus`, only if it still holds a second later.
    """

    _obs_mode = "state_dict"

    def __init__(self, env_kwargs: dict[str, Any], success_bonus: float, count: int, env_id: str = ENV_ID) -> None:
        self.num_envs, self._success_bonus, kwargs = count, success_bonus, env_kwargs | {"obs_mode": self._obs_mode}
        self._envs = [cast(Any, make_env(env_id, **kwargs).unwrapped) for _ in range(count)]
        self._task: Task = self._envs[0].task
        self._start_states = self._task.start_states
        self._kinematics = self._envs[0].agent.kinematics
        self.configure(EpisodeRules())

    def configure(self, rules: EpisodeRules) -> None:
        self._rules = rules
        for env in self._envs:
            env.reconfiguration_freq = rules.reconfiguration_freq

    def traits(self) -> TaskTraits:
        env, task = self._envs[0], type(self._task)
        cameras = described(env.views, env.settings.image_size)
        expert = env.expert and functools.partial(env.expert, task=self._task)
        return TaskTraits(cameras, expert, tuple(self._start_states), task.shaping)

    def wide_view(self) -> Tensor:
        return self._envs[0].render_rgb_array()[0]

    def reset(self, seed: int) -> Observation:
        self._prepare(seed)
        snapshot = self._snapshot(torch.arange(self.num_envs))
        self._angles = snapshot.joints
        return self._observe(torch.arange(self.num_envs), snapshot)

    def step(self, actions: Tensor) -> Step:
        obs, terms, claimed, failed, grasping = self._advance(actions.cpu())
        self._lengths += 1
        self._grasped |= grasping
        terminated = (claimed | failed) & self._rules.ends_at_success
        success = self._confirm(claimed & ~self._succeeded)
        self._succeeded |= success
        truncated = ~terminated & (self._lengths >= self._rules.steps)
        info = {"success": self._succeeded.clone(), "grasped": self._grasped.clone(), "start": self._starts.clone()}
        info |= {f"reward/{name}": term for name, term in terms.items()}
        ended, final_obs = (terminated | truncated).nonzero().squeeze(1), None
        if len(ended):
            final_obs = select(obs, ended)
            for name, group in self._restart(ended).items():
                obs[name][ended] = group
        return Step(obs, total(terms) + self._success_bonus * success, terminated, truncated, final_obs, info)

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _prepare(self, seed: int) -> None:
        for index, env in enumerate(self._envs):
            env.reset(seed=seed + index)
        self._scenes = [CpuScene(env) for env in self._envs]
        self._targets, self._angles = torch.tensor(REST_POSE).repeat(2, self.num_envs, 1)
        self._lengths, self._grasped = torch.zeros(self.num_envs), torch.zeros(self.num_envs, dtype=torch.bool)
        self._succeeded, self._starts = torch.zeros_like(self._grasped), torch.full((self.num_envs,), REAL_START)
        self._sampler = StartSampler(len(self._start_states), self._rules.near_goal_share, seed)

    def _advance(self, actions: Tensor) -> Transition:
        all_rows, task = torch.arange(self.num_envs), self._task
        self._targets = next_targets(self._kinematics, task.settings.control_mode, self._targets, self._angles, actions)
        for scene, targets in zip(self._scenes, self._targets.tolist(), strict=True):
            scene.drive(targets)
            scene.advance(1)
        snapshot = self._snapshot(all_rows)
        obs, self._angles = self._observe(all_rows, snapshot), snapshot.joints.clone()
        outcomes = task.success(snapshot), task.failure(snapshot), snapshot.grasping
        return Transition(obs, task.reward_terms(snapshot), *outcomes)

    def _lasts(self, row: Tensor) -> Tensor:
        self._scenes[row].advance(CONFIRM_STEPS)
        return self._has_lasted(self._snapshot(row))

    def _has_lasted(self, state: Snapshot) -> Tensor:
        return self._task.lasting_success(state)

    def _confirm(self, claimed: Tensor) -> Tensor:
        """Check which claimed successes would last for a second, and put their scenes back as they were."""
        lasting = claimed.clone()
        for row in claimed.nonzero():
            physics = self._envs[row].scene.px
            before = physics.pack()
            lasting[row] = self._lasts(row)
            physics.unpack(before)
        return lasting

    def _restart(self, rows: Tensor) -> Observation:
        for row in rows.tolist():
            self._sampler.record(int(self._starts[row]), bool(self._succeeded[row]))
            self._starts[row], self._targets[row] = self._begin_episode(row)
            self._scenes[row] = CpuScene(self._envs[row])
        self._lengths[rows] = 0
        self._grasped[rows] = self._succeeded[rows] = False
        snapshot = self._snapshot(rows)
        self._angles[rows] = snapshot.joints
        return self._observe(rows, snapshot)

    def _begin_episode(self, row: int) -> tuple[int, Tensor]:
        """Reset an env. Returns the kind of its start, and its joint targets."""
        env, kind = self._envs[row], self._sampler.draw()
        for _ in range(0 if kind == REAL_START else _START_TRIES):
            env.reset()
            start = list(self._start_states.values())[kind - 1](env.latest, self._sampler.rng)
            if CpuScene(env).start_from(start):
                return kind, start.targets
        env.reset()
        return REAL_START, torch.tensor(REST_POSE)

    def _snapshot(self, rows: Tensor) -> Snapshot:
        return read_scenes([self._scenes[row] for row in rows.tolist()], self._targets[rows])

    def _observe(self, rows: Tensor, snapshot: Snapshot) -> Observation:
        obs = {"state": snapshot.state(), "truth": snapshot.truth()}
        if self._rules.images:
            scenes = [self._scenes[row] for row in rows.tolist()]
            for scene in scenes:
                scene.start_render()
            obs |= concatenate([scene.read_images() for scene in scenes])
        return obs


class StartSampler:
    """Draws `share` of the starts from the `kinds` of constructed ones, and most from those that still fail."""

    def __init__(self, kinds: int, share: float, seed: int) -> None:
        self._share, self._failure_rates, self.rng = share, np.ones(1 + kinds), np.random.default_rng(seed)

    def draw(self) -> int:
        weights = 0.15 + self._failure_rates[1:]
        return int(self.rng.choice(1 + len(weights), p=[1 - self._share, *(self._share * weights / weights.sum())]))

    def record(self, kind: int, success: bool) -> None:
        self._failure_rates[kind] += 0.01 * (1 - success - self._failure_rates[kind])
