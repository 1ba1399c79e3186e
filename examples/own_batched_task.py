"""Use the core directly: a batched env of your own, and a critic that sees more than its actor."""

import torch
from torch import Tensor, nn

from common.config import PPOConfig
from common.distributions import SquashedGaussian
from common.envs.base import Observation, Step, VecEnv
from common.evaluation import run_episodes
from common.model import ActorCritic, Prediction, mlp
from common.ppo import PPO
from common.rollout import Collector

EPISODE_STEPS = 20


class Reach(VecEnv):
    """Move a point to the origin. `sensed` is its position with noise, and `truth` is its position."""

    num_envs = 64
    _points: Tensor
    _steps: int

    def reset(self, seed: int) -> Observation:
        self._random = torch.Generator().manual_seed(seed)
        return self._begin_episodes()

    def step(self, actions: Tensor) -> Step:
        self._points, self._steps = self._points + 0.1 * actions, self._steps + 1
        distances, obs = self._points.norm(dim=1), self._observe()
        truncated = torch.full((self.num_envs,), self._steps == EPISODE_STEPS)
        # An episode restarts on the step that ends it, and its last observation goes beside the new one.
        final_obs, obs = (obs, self._begin_episodes()) if truncated.all() else (None, obs)
        return Step(obs, -distances, torch.zeros_like(truncated), truncated, final_obs, {"success": distances < 0.15})

    def _begin_episodes(self) -> Observation:
        self._points, self._steps = 2 * torch.rand(self.num_envs, 2, generator=self._random) - 1, 0
        return self._observe()

    def _observe(self) -> Observation:
        noise = 0.02 * torch.randn(self.num_envs, 2, generator=self._random)
        return {"sensed": self._points + noise, "truth": self._points}


class Reacher(ActorCritic):
    def __init__(self) -> None:
        super().__init__()
        self.actor, self.critic = mlp([2, 32, 2], output_gain=0.01), mlp([2, 32, 1])
        self.log_std = nn.Parameter(torch.full((2,), -0.5))

    def distribution(self, obs: Observation) -> SquashedGaussian:
        return SquashedGaussian(self.actor(obs["sensed"]), self.log_std)

    def forward(self, obs: Observation) -> Prediction:
        return Prediction(self.distribution(obs), self.critic(obs["truth"])[:, 0])


def main(iterations: int = 30) -> float:
    torch.manual_seed(0)
    env = Reach()
    ppo = PPO(Reacher(), PPOConfig(num_envs=env.num_envs, num_steps=EPISODE_STEPS, gamma=0.9, learning_rate=3e-3))
    collector = Collector(env, seed=0)
    for iteration in range(iterations):
        ppo.iterate(collector, progress=iteration / iterations)
    success_rate = run_episodes(env, ppo.model.act, episodes=128, seed=1000)["success"].float().mean().item()
    print(f"It reaches the origin in {success_rate:.0%} of episodes.")
    return success_rate


if __name__ == "__main__":
    main()
