"""Several CPU envs of a subclass of the task as one batch, each stepped by its own methods."""

from typing import Any

import torch
from torch import Tensor

from common.envs.base import Observation, concatenate
from stack_cube.task.episode_rules import EpisodeRules
from stack_cube.task.rules import CONFIRM_STEPS, Snapshot
from stack_cube.training.cpu_vec_env import CpuVecEnv, Transition


class SubclassVecEnv(CpuVecEnv):
    """Slower than `CpuVecEnv`, which goes round the env's methods and so knows only our own rules and rewards."""

    _obs_mode = "rgb+state"

    def configure(self, rules: EpisodeRules) -> None:
        super().configure(rules)
        for env in self._envs:
            env._obs_mode = "rgb+state" if rules.images else "state_dict"

    def _advance(self, actions: Tensor) -> Transition:
        obs, rewards, _, _, infos = zip(
            *(env.step(action) for env, action in zip(self._envs, actions.split(1), strict=True)), strict=True
        )
        success, failed = (torch.tensor([bool(info.get(key)) for info in infos]) for key in ("success", "fail"))
        grasping = torch.cat([env.latest.grasping for env in self._envs])
        return Transition(concatenate(obs), {"task": torch.cat(rewards).float()}, success, failed, grasping)

    def _lasts(self, row: Tensor) -> Tensor:
        env = self._envs[row]
        for _ in range(CONFIRM_STEPS):
            env.hold_still()
        return env.lasting_success(env.get_info())

    def _begin_episode(self, env: Any) -> tuple[int, Tensor]:
        kind, targets = super()._begin_episode(env)
        env.agent.controller.set_state({"targets": targets[None]})
        return kind, targets

    def _observe(self, rows: Tensor, snapshot: Snapshot) -> Observation:
        return concatenate([env.get_obs(env.get_info()) for env in (self._envs[row] for row in rows.tolist())])
