"""Tiny tasks and models for testing the core."""

import os
import time

import torch
from torch import nn

from common.config import RunConfig, TrainConfig
from common.distributions import Beta, Categorical, SquashedGaussian, TruncatedNormal
from common.envs.base import Step, VecEnv
from common.model import ActorCritic, Prediction, mlp
from common.normalizer import Normalizer
from common.ppo import PPO
from common.rollout import Collector
from common.run import Run

HEADS = {
    "categorical": Categorical,
    "gaussian": lambda out: SquashedGaussian(out[:, :1], out[:, 1:] - 0.5),
    "beta": lambda out: Beta(1 + out[:, :1].exp(), 1 + out[:, 1:].exp()),
    "normal": lambda out: TruncatedNormal(out[:, :1].sigmoid(), (out[:, 1:] - 1).exp()),
}


class Tiny(ActorCritic):
    def __init__(self, inputs=1, head="categorical"):
        super().__init__()
        self.head, self.normalizer = HEADS[head], Normalizer("state", inputs)
        self.actor, self.critic = mlp([inputs, 32, 2], nn.Tanh, 0.01), mlp([inputs, 32, 1], nn.Tanh)

    def forward(self, obs):
        state = self.normalizer(obs["state"])
        return Prediction(self.head(self.actor(state)), self.critic(state)[:, 0])


class CopyTheCue(VecEnv):
    """One-step episodes. The reward is how near the action is to the cue: 0.1 or 0.9, seen as 105 or 145."""

    def __init__(self, num_envs=64):
        self.num_envs = num_envs

    def reset(self, seed):
        self.generator = torch.Generator().manual_seed(seed)
        return self._draw()

    def step(self, actions):
        error = (actions.flatten() - self.cue).abs()
        ended, before = torch.ones(self.num_envs, dtype=torch.bool), self.obs
        return Step(self._draw(), -error, ended, ~ended, before, {"success": error < 0.2})

    def _draw(self):
        self.cue = 0.1 + 0.8 * torch.randint(2, (self.num_envs,), generator=self.generator)
        self.obs = {"state": 100 + 50 * self.cue[:, None]}
        return self.obs


class Counter(VecEnv):
    """Observes its step count. The env seeded s ends after 2 + s % 3 steps: terminated for even s, else truncated."""

    def __init__(self, num_envs):
        self.num_envs = num_envs

    def reset(self, seed):
        self.seeds, self.count = seed + torch.arange(self.num_envs), torch.zeros(self.num_envs)
        return {"state": self.count[:, None]}

    def step(self, actions):
        count = self.count + 1
        done, even = count >= 2 + self.seeds % 3, self.seeds % 2 == 0
        self.count = count * ~done
        final_obs = {"state": count[done, None]} if done.any() else None
        return Step({"state": self.count[:, None]}, count, done & even, done & ~even, final_obs, {"success": even})

    def misbehave(self, how):
        if how == "raise":
            raise KeyError("the simulator's own words")
        if how == "die":
            os._exit(7)
        time.sleep(60)


class ToyLearner:
    episode_steps = 1

    def __init__(self, run, scores):
        self.ppo, self.scores = PPO(Tiny(), run.config.ppo), iter(scores)
        self.collector = Collector(CopyTheCue(run.config.ppo.num_envs), run.env_seed)
        if run.learner_state:
            self.ppo.load_state_dict(run.learner_state)

    def validate(self, episodes, seed):
        return {"score": next(self.scores, 0.0), "success_rate": 0.5, "steps": self.episode_steps * episodes}

    def policy_state(self):
        return {"model": self.ppo.model.state_dict()}

    def training_state(self):
        return self.ppo.state_dict()


def toy_config(folder, **changes):
    config = TrainConfig(run=RunConfig(run_dir=str(folder)))
    return config.replace(**{"num_envs": 8, "num_steps": 2, "total_timesteps": 128} | changes)


def train_toy(config, launch=None, scores=(), before_record=lambda run: None):
    run = Run("toy", config, launch)
    learner = ToyLearner(run, scores)
    with run.recording(learner):
        while run.active:
            rollout, metrics = learner.ppo.iterate(learner.collector, run.progress)
            before_record(run)
            run.record(rollout.size, metrics | {"success_rate": rollout.episodes["success"].float().mean().item()})
    return learner
