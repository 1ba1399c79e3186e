"""PPO on rewards of any size."""

import dataclasses
import math

import numpy as np
import torch

from common.config import PPOConfig
from common.errors import RunError
from common.model import ActorCritic
from common.normalizer import Normalizer
from common.ppo import PPO
from common.rollout import Rollout
from common.rollout.batch import Batch

_LARGEST_VALUE = 5.0


class ScaledPPO(PPO):
    """PPO that can divide rewards by the running standard deviation of the discounted return.

    Returns that lie far from 0 are divided by more, so that the critic can reach them and nothing has to be clipped.
    """

    def __init__(self, model: ActorCritic, config: PPOConfig, normalize_reward: bool) -> None:
        super().__init__(model, config)
        self.returns, self._normalize_reward = Normalizer("return", 1).double(), normalize_reward
        self._running = np.zeros(config.num_envs, np.float32)

    def prepare(self, rollout: Rollout) -> Batch:
        # One such value would spoil a normaliser for good.
        for name, values in (*rollout.obs.items(), ("reward", rollout.rewards)):
            if values.is_floating_point() and not values.sum().isfinite():
                raise RunError(f"the env's {name} was NaN or infinite; mend the env, or clip it with a wrapper")
        if not self._normalize_reward:
            return super().prepare(rollout)
        returns, ended = rollout.rewards.cpu().numpy().copy(), (rollout.terminated | rollout.truncated).cpu().numpy()
        for row, row_ended in zip(returns, ended, strict=True):
            row += self.config.gamma * self._running
            self._running = row * ~row_ended
        self.returns.update(torch.from_numpy(returns))
        scale = math.hypot(self.returns.variance.sqrt().item(), self.returns.mean.item() / _LARGEST_VALUE) or 1.0
        return super().prepare(dataclasses.replace(rollout, rewards=rollout.rewards / scale))
