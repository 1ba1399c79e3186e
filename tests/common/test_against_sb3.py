"""Stable-Baselines3 as an oracle, on one batch that has both terminations and truncations."""

import copy

import gymnasium
import numpy as np
import pytest
import stable_baselines3
import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger

from common.config import PPOConfig
from common.distributions import Categorical
from common.envs.gymnasium import GymnasiumEnvs
from common.model import ActorCritic, Prediction
from common.ppo import PPO
from common.rollout import Collector

STEPS, ENVS, GAMMA, LAMBDA = 64, 4, 0.97, 0.9


class Borrowed(ActorCritic):
    def __init__(self, policy):
        super().__init__()
        self.policy = policy

    def forward(self, obs):
        logits = self.policy.get_distribution(obs["state"]).distribution.logits
        return Prediction(Categorical(logits), self.policy.predict_values(obs["state"])[:, 0])


@pytest.fixture
def both():
    vec_env = make_vec_env("CartPole-v1", ENVS)
    shared = {"gamma": GAMMA, "gae_lambda": LAMBDA, "ent_coef": 0.02, "learning_rate": 0.01}
    # SB3's value loss lacks our factor of one half.
    theirs = stable_baselines3.PPO(
        "MlpPolicy",
        vec_env,
        n_steps=STEPS,
        batch_size=STEPS * ENVS,
        n_epochs=3,
        vf_coef=0.25,
        device="cpu",
        seed=0,
        **shared,
    )
    theirs.set_logger(Logger(None, []))
    ours = PPO(Borrowed(copy.deepcopy(theirs.policy)), PPOConfig(num_minibatches=1, update_epochs=3, **shared))
    env = GymnasiumEnvs([gymnasium.make("CartPole-v1", max_episode_steps=18) for _ in range(ENVS)])
    rollout = Collector(env, 0).collect(ours.model, STEPS, torch.device("cpu"))
    assert rollout.terminated.any()
    assert (rollout.truncated & ~rollout.terminated).any()

    # SB3 folds the value of a cut episode's last observation into its reward.
    rewards = rollout.rewards + GAMMA * rollout.next_values * (rollout.truncated & ~rollout.terminated)
    done, buffer = (rollout.terminated | rollout.truncated).numpy(), theirs.rollout_buffer
    for t in range(STEPS):
        starts = done[t - 1] if t else np.ones(ENVS, bool)
        columns = rollout.obs["state"][t], rollout.samples[t], rewards[t]
        buffer.add(*(column.numpy() for column in columns), starts, rollout.values[t], rollout.log_probs[t])
    buffer.compute_returns_and_advantage(rollout.next_values[-1], done[-1])
    return ours, ours.prepare(rollout), theirs


def test_gae(both):
    _, batch, theirs = both
    np.testing.assert_allclose(batch.advantages, theirs.rollout_buffer.advantages.flatten(), atol=1e-5)


def test_an_update_has_the_same_losses_and_ends_with_the_same_weights(both):
    ours, batch, theirs = both
    metrics = ours.update(batch)
    theirs.train()
    logged = theirs.logger.name_to_value
    assert metrics["ppo/clip_fraction"] == pytest.approx(logged["train/clip_fraction"])
    assert metrics["ppo/clip_fraction"] > 0
    assert metrics["ppo/policy_loss"] == pytest.approx(logged["train/policy_gradient_loss"], abs=1e-5)
    assert 2 * metrics["ppo/value_loss"] == pytest.approx(logged["train/value_loss"], rel=1e-4)
    assert -metrics["ppo/entropy"] == pytest.approx(logged["train/entropy_loss"], abs=1e-5)
    assert metrics["ppo/explained_variance"] == pytest.approx(logged["train/explained_variance"], abs=1e-4)
    torch.testing.assert_close(ours.model.policy.state_dict(), theirs.policy.state_dict(), atol=2e-4, rtol=0)
