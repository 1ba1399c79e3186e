"""A teacher that learns by PPO from the true state, with nothing scripted."""

import torch
from torch import Tensor, nn

from common.config import PPOConfig
from common.distributions import SquashedGaussian
from common.envs.base import Observation, Step, VecEnv
from common.model import ActorCritic, Prediction, mlp
from common.normalizer import Normalizer
from stack_cube.config import Config
from stack_cube.robot.control import ACTION_SIZES
from stack_cube.task import STATE_SIZE, TRUTH_SIZE

_TWITCH_CHANCE, _LONGEST_TWITCH = 0.06, 4


class StateTeacher(ActorCritic):
    def __init__(self, config: Config) -> None:
        super().__init__()
        actions, inputs = ACTION_SIZES[config.task.control_mode], STATE_SIZE + TRUTH_SIZE
        self.normalizer = Normalizer("state", STATE_SIZE, min_std=1e-3)
        self.truth_normalizer = Normalizer("truth", TRUTH_SIZE, min_std=1e-2)
        self.actor = mlp([inputs, 256, 256, actions], nn.ELU, output_gain=0.01)
        self.critic = mlp([inputs, 256, 256, 1], nn.ELU)
        self.log_std = nn.Parameter(torch.full((actions,), -0.3))

    def forward(self, obs: Observation) -> Prediction:
        inputs = torch.cat([self.normalizer(obs["state"]), self.truth_normalizer(obs["truth"])], 1)
        return Prediction(SquashedGaussian(self.actor(inputs), self.log_std), self.critic(inputs)[:, 0])

    def advise(self, obs: Observation) -> Tensor:
        return self.act(obs, deterministic=True)


class Twitching(VecEnv):
    """Now and then the gripper runs one way or the other for a few steps, whatever the policy asks.

    Noise that is new at each step cancels out before the jaw has moved far, so it never shows what a wide one brings.
    """

    def __init__(self, env: VecEnv) -> None:
        self._env, self.num_envs, self.has_workers = env, env.num_envs, env.has_workers

    def reset(self, seed: int) -> Observation:
        self._steps_left = torch.zeros(self.num_envs, dtype=torch.int64)
        """Signed by the direction."""
        return self._env.reset(seed)

    def step(self, actions: Tensor) -> Step:
        begins = (self._steps_left == 0) & (torch.rand(self.num_envs) < _TWITCH_CHANCE)
        lengths = torch.randint(-_LONGEST_TWITCH, _LONGEST_TWITCH + 1, (self.num_envs,))
        left = torch.where(begins, lengths, self._steps_left)
        self._steps_left, way = left - left.sign(), left.sign().to(actions)
        return self._env.step(torch.column_stack([actions[:, :-1], torch.where(way == 0, actions[:, -1], way)]))


def teacher_ppo(config: Config) -> PPOConfig:
    """The run's PPO settings polish a warm start. Learning from nothing needs larger batches and bolder steps."""
    return config.ppo.replace(
        num_steps=config.warm_start.teacher_num_steps,
        learning_rate=config.warm_start.teacher_lr,
        anneal_lr=True,
        final_lr_share=0.25,
        update_epochs=8,
        minibatch_size=512,
        ent_coef=0.003,
        final_ent_share=0.0,
        kl_guard="stop_minibatch",
        target_kl=0.05,
        use_bf16=False,
    )
