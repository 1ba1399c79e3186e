"""A teacher that learns by PPO from the true state, with nothing scripted."""

import torch
from torch import Tensor, nn

from common.config import PPOConfig
from common.distributions import Distribution, SquashedGaussian
from common.envs.base import Observation
from common.model import SeparateActorCritic, mlp
from common.normalizer import Normalizer
from stack_cube.config import Config
from stack_cube.task.control import ACTION_SIZES
from stack_cube.task.rules import STATE_SIZE, TRUTH_SIZE


class StateTeacher(SeparateActorCritic):
    def __init__(self, config: Config) -> None:
        super().__init__()
        actions, inputs = ACTION_SIZES[config.task.control_mode], STATE_SIZE + TRUTH_SIZE
        self.normalizer = Normalizer("state", STATE_SIZE, min_std=1e-3)
        self.truth_normalizer = Normalizer("truth", TRUTH_SIZE, min_std=1e-2)
        self.actor = mlp([inputs, 256, 256, actions], nn.ELU, output_gain=0.01)
        self.critic = mlp([inputs, 256, 256, 1], nn.ELU)
        self.log_std = nn.Parameter(torch.full((actions,), -0.3))

    def distribution(self, obs: Observation) -> Distribution:
        return SquashedGaussian(self.actor(self._inputs(obs)), self.log_std)

    def value(self, obs: Observation) -> Tensor:
        return self.critic(self._inputs(obs))[:, 0]

    def _inputs(self, obs: Observation) -> Tensor:
        return torch.cat([self.normalizer(obs["state"]), self.truth_normalizer(obs["truth"])], 1)


def teacher_ppo(config: Config) -> PPOConfig:
    """The teacher's PPO settings. The run's own only fine-tune; learning from scratch needs larger updates."""
    return config.ppo.replace(
        num_steps=config.warm_start.teacher_num_steps,
        learning_rate=config.warm_start.teacher_lr,
        anneal_lr=True,
        final_lr_share=0.25,
        gae_lambda=0.75,
        update_epochs=6,
        minibatch_size=512,
        ent_coef=0.003,
        final_ent_share=0.0,
        kl_guard="stop_minibatch",
        target_kl=0.05,
        use_bf16=False,
    )
