"""Stable-Baselines3's PPO, set up as ours is."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper
from torch import Tensor, nn

from benchmarks.speed.history import History
from benchmarks.speed.networks import LOG_STD, Body
from benchmarks.speed.tasks import Problem
from common.config import PPOConfig
from common.envs.base import Observation
from common.envs.gymnasium import GymnasiumEnvs
from common.envs.sb3 import ToSB3


class Peer:
    def __init__(self, problem: Problem, config: PPOConfig, seed: int, history: History) -> None:
        options: dict[str, Any] = {}
        if problem.body is None:
            assert isinstance(problem.env, GymnasiumEnvs)
            env: VecEnv = DummyVecEnv([lambda env=env: env for env in problem.env.envs])  # type: ignore[misc]
        else:
            env = ToSB3(problem.env, problem.actions)
            extractor = {"features_extractor_class": _Extractor, "features_extractor_kwargs": {"body": problem.body}}
            options = extractor | {"net_arch": [], "log_std_init": LOG_STD, "normalize_images": False}
        self.ppo = PPO(
            "MlpPolicy" if problem.body is None else "MultiInputPolicy",
            env if config.reward_scale == 1 else _Scaled(env, config.reward_scale),
            learning_rate=config.learning_rate,
            n_steps=config.num_steps,
            batch_size=config.batch_size // config.num_minibatches,
            n_epochs=config.update_epochs,
            gamma=config.gamma,
            gae_lambda=config.gae_lambda,
            clip_range=config.clip_coef,
            ent_coef=config.ent_coef,
            # Its value loss lacks our factor of one half.
            vf_coef=config.vf_coef / 2,
            max_grad_norm=config.max_grad_norm,
            policy_kwargs=options,
            seed=seed,
            device="cpu",
        )
        self.ppo.set_logger(Logger(None, []))
        self._recorder, self._steps = _Recorder(history, config.reward_scale), config.batch_size

    def iterate(self) -> None:
        self.ppo.learn(self._steps, self._recorder, reset_num_timesteps=False)


class _Extractor(BaseFeaturesExtractor):
    def __init__(self, observation_space: spaces.Dict, body: Body) -> None:
        super().__init__(observation_space, body.size)
        self.body = body

    def apply(self, fn: Callable[[nn.Module], None]) -> Self:
        """SB3 would initialise the body anew."""
        return self

    def forward(self, obs: Observation) -> Tensor:
        # SB3 moves the colours of an image to the front.
        return self.body({name: group.movedim(1, 3) if "rgb" in name else group for name, group in obs.items()})


class _Scaled(VecEnvWrapper):
    def __init__(self, env: VecEnv, scale: float) -> None:
        super().__init__(env)
        self._scale = scale

    def reset(self) -> Any:
        return self.venv.reset()

    def step_wait(self) -> Any:
        obs, rewards, done, infos = self.venv.step_wait()
        return obs, self._scale * rewards, done, infos


class _Recorder(BaseCallback):
    def __init__(self, history: History, reward_scale: float) -> None:
        super().__init__()
        self._history, self._reward_scale = history, reward_scale

    def _on_step(self) -> bool:
        self._history.add(self.locals["rewards"][None] / self._reward_scale, np.array(self.locals["dones"])[None])
        return True
