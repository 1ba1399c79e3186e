"""Several CPU scenes stepped as one batch, for training."""

from typing import Any, cast

import gymnasium
import torch
from torch import Tensor

from common.envs.base import Observation, Step, VecEnv, concatenate, select
from stack_cube import ENV_ID, EPISODE_STEPS, cpu_scene
from stack_cube.config import TaskConfig
from stack_cube.rewards import REWARDS, total
from stack_cube.robot.control import next_targets
from stack_cube.robot.model import REST_POSE, ArmModel
from stack_cube.task import CONFIRM_STEPS, Snapshot


class LeanEnvs(VecEnv):
    """On a CPU, ManiSkill holds one scene and spends most of a step on tiny tensors. This shares that cost.

    It has the same scenes, controller, rules and rewards. Observations are those of `obs_mode="rgb+state"`. An episode
    ends at the first success, which counts, and earns `success_bonus`, only if the tower stands a second later.
    """

    def __init__(self, task: TaskConfig, arm: ArmModel, success_bonus: float, count: int) -> None:
        self.num_envs, self._task, self._success_bonus = count, task, success_bonus
        settings: dict[str, Any] = task.flat() | {"robot_urdf": arm, "obs_mode": "state_dict"}
        self._envs = [cast(Any, gymnasium.make(ENV_ID, **settings).unwrapped) for _ in range(count)]
        self._kinematics = self._envs[0].agent.kinematics
        self.configure(EPISODE_STEPS, pictures=True)

    def configure(self, episode_steps: int, pictures: bool) -> None:
        self._limit, self._pictures = episode_steps, pictures

    def reset(self, seed: int) -> Observation:
        for index, env in enumerate(self._envs):
            env.reset(seed=seed + index)
        self._targets = torch.tensor(REST_POSE).repeat(self.num_envs, 1)
        self._lengths, self._grasped = torch.zeros(self.num_envs), torch.zeros(self.num_envs, dtype=torch.bool)
        snapshot = self._snapshot(torch.arange(self.num_envs))
        self._angles = snapshot.joints
        return self._observe(torch.arange(self.num_envs), snapshot)

    def step(self, actions: Tensor) -> Step:
        everyone = torch.arange(self.num_envs)
        self._targets = next_targets(
            self._kinematics, self._task.control_mode, self._targets, self._angles, actions.cpu()
        )
        for env, targets in zip(self._envs, self._targets.tolist(), strict=True):
            env.agent.controller.drive(targets)
            env.cpu_scene.advance(1)
        snapshot = self._snapshot(everyone)
        obs, self._angles = self._observe(everyone, snapshot), snapshot.joints.clone()
        self._lengths += 1
        self._grasped |= snapshot.grasping
        terminated, success = snapshot.success, self._confirm(snapshot.success)
        truncated = ~terminated & (self._lengths >= self._limit)
        terms = REWARDS[self._task.reward](snapshot)
        info = {"success": success, "grasped": self._grasped.clone()} | {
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

    def _confirm(self, claimed: Tensor) -> Tensor:
        rows, standing = claimed.nonzero().squeeze(1), claimed.clone()
        if len(rows):
            for row in rows.tolist():
                self._envs[row].cpu_scene.advance(CONFIRM_STEPS)
            standing[rows] = self._snapshot(rows).stacked
        return standing

    def _restart(self, rows: Tensor) -> Observation:
        for row in rows.tolist():
            self._envs[row].reset()
        self._targets[rows], self._lengths[rows], self._grasped[rows] = torch.tensor(REST_POSE), 0, False
        snapshot = self._snapshot(rows)
        self._angles[rows] = snapshot.joints
        return self._observe(rows, snapshot)

    def _snapshot(self, rows: Tensor) -> Snapshot:
        return cpu_scene.snapshot([self._envs[row].cpu_scene for row in rows.tolist()], self._targets[rows])

    def _observe(self, rows: Tensor, snapshot: Snapshot) -> Observation:
        obs = {"state": snapshot.state(), "truth": snapshot.truth()}
        if self._pictures:
            scenes = [self._envs[row].cpu_scene for row in rows.tolist()]
            for scene in scenes:
                scene.expose()
            obs |= concatenate([scene.develop() for scene in scenes])
        return obs
