"""Several CPU scenes stepped as one batch, for training."""

from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from common.envs.base import Observation, Step, VecEnv, concatenate, select
from stack_cube.assets.arm_model import REST_POSE, ArmModel
from stack_cube.config import ENV_ID, TaskConfig
from stack_cube.sim import cpu_scene
from stack_cube.task.control import next_targets
from stack_cube.task.episode_rules import EpisodeRules
from stack_cube.task.rewards import REWARDS, total
from stack_cube.task.rules import CONFIRM_STEPS, Snapshot
from stack_cube.training.start_states import REAL, StartSampler, construct_start
from stack_cube.variants import TaskTraits, make_env, task_traits

_START_TRIES = 4


class Transition(NamedTuple):
    obs: Observation
    reward_terms: dict[str, Tensor]
    success: Tensor
    failed: Tensor
    grasping: Tensor


class CpuVecEnv(VecEnv):
    """Step SAPIEN scenes directly. On a CPU, ManiSkill holds one scene and spends most of a step on tiny tensors.

    It has the same scenes, controller, rules and rewards. Observations are those of `obs_mode="rgb+state"`. A success
    counts, and earns `success_bonus`, only if the tower stands a second later.
    """

    _obs_mode = "state_dict"

    def __init__(self, task: TaskConfig, arm: ArmModel, success_bonus: float, count: int, env_id: str = ENV_ID) -> None:
        self.num_envs, self._task, self._success_bonus = count, task, success_bonus
        settings: dict[str, Any] = task.flat() | {"robot_urdf": arm, "obs_mode": self._obs_mode}
        self._envs = [cast(Any, make_env(env_id, **settings).unwrapped) for _ in range(count)]
        self._kinematics = self._envs[0].agent.kinematics
        self.configure(EpisodeRules())

    def configure(self, rules: EpisodeRules) -> None:
        self._rules = rules
        for env in self._envs:
            env.reconfiguration_freq = rules.reconfiguration_freq

    def traits(self) -> TaskTraits:
        return task_traits(self._envs[0])

    def wide_view(self) -> Tensor:
        return self._envs[0].render_rgb_array()[0]

    def reset(self, seed: int) -> Observation:
        for index, env in enumerate(self._envs):
            env.reset(seed=seed + index)
        self._targets = torch.tensor(REST_POSE).repeat(self.num_envs, 1)
        self._lengths, self._grasped = torch.zeros(self.num_envs), torch.zeros(self.num_envs, dtype=torch.bool)
        self._succeeded, self._starts = torch.zeros_like(self._grasped), torch.full((self.num_envs,), REAL)
        self._sampler = StartSampler(self._rules.near_goal_share, seed)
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
        info = {"success": self._succeeded.clone(), "grasped": self._grasped.clone(), "start": self._starts.clone()} | {
            f"reward/{name}": terms[name] for name in terms
        }
        ended, final_obs = (terminated | truncated).nonzero().squeeze(1), None
        if len(ended):
            final_obs = select(obs, ended)
            for name, group in self._restart(ended).items():
                obs[name][ended] = group
        return Step(obs, total(terms) + self._success_bonus * success, terminated, truncated, final_obs, info)

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _advance(self, actions: Tensor) -> Transition:
        all_rows = torch.arange(self.num_envs)
        self._targets = next_targets(self._kinematics, self._task.control_mode, self._targets, self._angles, actions)
        for env, targets in zip(self._envs, self._targets.tolist(), strict=True):
            env.agent.controller.drive(targets)
            env.cpu_scene.advance(1)
        snapshot = self._snapshot(all_rows)
        obs, self._angles = self._observe(all_rows, snapshot), snapshot.joints.clone()
        terms, failed = REWARDS[self._task.reward](snapshot), torch.zeros_like(snapshot.success)
        return Transition(obs, terms, snapshot.success, failed, snapshot.grasping)

    def _lasts(self, row: Tensor) -> Tensor:
        self._envs[row].cpu_scene.advance(CONFIRM_STEPS)
        return self._snapshot(row).stacked

    def _confirm(self, claimed: Tensor) -> Tensor:
        """Check which claimed towers would stand for a second, and put their scenes back as they were."""
        standing = claimed.clone()
        for row in claimed.nonzero():
            physics = self._envs[row].scene.px
            before = physics.pack()
            standing[row] = self._lasts(row)
            physics.unpack(before)
        return standing

    def _restart(self, rows: Tensor) -> Observation:
        for row in rows.tolist():
            self._sampler.record(int(self._starts[row]), bool(self._succeeded[row]))
            self._starts[row], self._targets[row] = self._begin_episode(self._envs[row])
        self._lengths[rows] = 0
        self._grasped[rows] = self._succeeded[rows] = False
        snapshot = self._snapshot(rows)
        self._angles[rows] = snapshot.joints
        return self._observe(rows, snapshot)

    def _begin_episode(self, env: Any) -> tuple[int, Tensor]:
        """Reset an env. Returns the kind of its start, and its joint targets."""
        kind = self._sampler.draw()
        for _ in range(0 if kind == REAL else _START_TRIES):
            env.reset()
            if (targets := construct_start(env, kind, self._sampler.rng)) is not None:
                return kind, targets
        env.reset()
        return REAL, torch.tensor(REST_POSE)

    def _snapshot(self, rows: Tensor) -> Snapshot:
        return cpu_scene.snapshot([self._envs[row].cpu_scene for row in rows.tolist()], self._targets[rows])

    def _observe(self, rows: Tensor, snapshot: Snapshot) -> Observation:
        obs = {"state": snapshot.state(), "truth": snapshot.truth()}
        if self._rules.images:
            scenes = [self._envs[row].cpu_scene for row in rows.tolist()]
            for scene in scenes:
                scene.start_render()
            obs |= concatenate([scene.read_images() for scene in scenes])
        return obs
