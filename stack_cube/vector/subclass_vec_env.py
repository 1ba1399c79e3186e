"""Several CPU envs of a subclass of `StackCubeEnv` as one batch, each stepped by its own methods."""

import torch
from torch import Tensor

from common.envs.base import Observation, concatenate
from stack_cube.task.base import total
from stack_cube.task.episode_rules import EpisodeRules
from stack_cube.task.rules import Snapshot
from stack_cube.vector.cpu_vec_env import CpuVecEnv, TaskTraits, Transition


class SubclassVecEnv(CpuVecEnv):
    """Slower than `CpuVecEnv`, which goes round the env's methods and so knows only the `Task`."""

    _obs_mode = "rgb+state"

    def configure(self, rules: EpisodeRules) -> None:
        super().configure(rules)
        for env in self._envs:
            env._obs_mode = "rgb+state" if rules.images else "state_dict"

    def traits(self) -> TaskTraits:
        from stack_cube.sim.cameras import describe  # It loads ManiSkill, which only the workers need.

        env = self._envs[0]
        cameras = {f"{name}_rgb": describe(sensor.config) for name, sensor in env.scene.sensors.items()}
        traits, reward = super().traits()._replace(cameras=cameras), env.step(torch.zeros(env.action_space.shape))[1]
        # The task's start states and shaping lead to the task's reward, so they would mislead if the env pays another.
        terms = self._task.reward_terms(env.latest)
        pays_the_tasks_reward = env.reward_terms().keys() == terms.keys() and bool(reward == total(terms))
        return traits if pays_the_tasks_reward else traits._replace(start_states=(), shaping=None)

    def _advance(self, actions: Tensor) -> Transition:
        obs, rewards, _, _, infos = zip(
            *(env.step(action) for env, action in zip(self._envs, actions.split(1), strict=True)), strict=True
        )
        success, failed = (torch.tensor([bool(info.get(key)) for info in infos]) for key in ("success", "fail"))
        grasping = torch.cat([env.latest.grasping for env in self._envs])
        return Transition(concatenate(obs), {"task": torch.cat(rewards).float()}, success, failed, grasping)

    def _lasts(self, row: Tensor) -> Tensor:
        return self._envs[row].confirm_success()["success"]

    def _observe(self, rows: Tensor, snapshot: Snapshot) -> Observation:
        return concatenate([env.get_obs(env.get_info()) for env in (self._envs[row] for row in rows.tolist())])
