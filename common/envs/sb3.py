"""Stable-Baselines3's `VecEnv`s in our core, and our envs in its algorithms."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common import vec_env
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvObs, VecEnvStepReturn
from torch import Tensor

from common.envs.base import Observation, Step, VecEnv
from common.envs.gymnasium import Adapter


class FromSB3(Adapter):
    """An SB3 `VecEnv` under the core's contract. The arguments are `Adapter`'s.

    SB3 keeps `terminal_observation` without copying it, so an env inside it must not reuse its observation array.
    """

    def _attach(self, env: vec_env.VecEnv) -> spaces.Space:
        self.env, self.num_envs = env, env.num_envs
        return env.action_space

    def reset(self, seed: int) -> Observation:
        self.env.seed(seed)
        return self._split(self.env.reset())

    def step(self, actions: Tensor) -> Step:
        obs, rewards, done, infos = self.env.step(np.array(self._decoder.each(actions)))
        truncated = done & np.array([info.get("TimeLimit.truncated", False) for info in infos])
        ended = [infos[index]["terminal_observation"] for index in np.flatnonzero(done)]
        final_obs = self._stack(ended) if ended else None
        return self._step(self._split(obs), rewards, done & ~truncated, truncated, final_obs, infos)

    def close(self) -> None:
        self.env.close()


class ToSB3(vec_env.VecEnv):
    """One of our vector envs as an SB3 `VecEnv` with a `Dict` observation, for its `MultiInputPolicy`."""

    def __init__(self, env: VecEnv, action_space: spaces.Space) -> None:
        self.env = env
        groups = {name: _box(group[0]) for name, group in _arrays(env.reset(0)).items()}
        super().__init__(env.num_envs, spaces.Dict(groups), action_space)

    def reset(self) -> VecEnvObs:
        seed = self._seeds[0]
        self._reset_seeds()
        return _arrays(self.env.reset(int(torch.randint(2**28, ())) if seed is None else seed))

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = torch.as_tensor(actions)

    def step_wait(self) -> VecEnvStepReturn:
        step = self.env.step(self._actions)
        done, cut = step.done.cpu().numpy(), (step.truncated & ~step.terminated).tolist()
        info, final_obs = _arrays(step.info), _arrays(step.final_obs or {})
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        for row, index in enumerate(np.flatnonzero(done)):
            infos[index] = {name: values[index] for name, values in info.items()} | {
                "TimeLimit.truncated": cut[index],
                "terminal_observation": {name: group[row] for name, group in final_obs.items()},
            }
        return _arrays(step.obs), step.reward.cpu().numpy(), done, infos

    def close(self) -> None:
        self.env.close()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        value = None if attr_name == "render_mode" else getattr(self.env, attr_name)
        return [value for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        setattr(self.env, attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        return self.env.call(method_name, *args, **kwargs)

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]


def _box(example: np.ndarray) -> spaces.Space:
    if example.dtype == np.uint8:
        return spaces.Box(0, 255, example.shape, np.uint8)
    return spaces.Box(-np.inf, np.inf, example.shape, np.float32)


def _arrays(groups: Observation) -> dict[str, np.ndarray]:
    """Convert groups to arrays, leaving out the empty ones, which SB3 cannot reshape."""
    return {name: group.cpu().numpy() for name, group in groups.items() if group.numel()}
