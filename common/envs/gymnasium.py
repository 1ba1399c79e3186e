"""Gymnasium envs, single and vector, under the core's contract."""

import abc
import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import vector
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.wrappers.vector import NormalizeObservation
from torch import Tensor

from common.envs.base import RESETTING, Observation, Step, VecEnv, from_arrays, select, stack_arrays
from common.envs.spaces import ActionDecoder


class Adapter(VecEnv):
    """What the adapters of envs with Gymnasium's spaces share.

    `info_keys` are passed on; one that a step lacks counts as 0. With `rescale_actions`, actions in [-1, 1] are mapped
    onto a `Box`'s bounds. `stack` makes groups of single envs' observations, and `split` of a vector env's.
    """

    def __init__(
        self,
        env: Any,
        info_keys: Sequence[str] = (),
        *,
        rescale_actions: bool = False,
        stack: Callable[[Sequence[Any]], Observation] = stack_arrays,
        split: Callable[[Any], Observation] = from_arrays,
    ) -> None:
        self._info_keys, self._stack, self._split = info_keys, stack, split
        self._decoder = ActionDecoder(self._attach(env), rescale_actions)
        self.action_bounds = self._decoder.bounds
        self.reported_keys: set[str] = set()
        """Those of `info_keys` that some step has had."""

    @abc.abstractmethod
    def _attach(self, env: Any) -> gymnasium.Space:
        """Keep `env`, set `num_envs`, and return the action space of one env."""

    def _step(
        self,
        obs: Observation,
        rewards: Any,
        terminated: Any,
        truncated: Any,
        final_obs: Observation | None,
        infos: Sequence[Mapping[str, Any]],
    ) -> Step:
        """Make a `Step` from per-env sequences."""
        info, present = {}, set().union(*infos) if self._info_keys else set()
        for key in self._info_keys:
            if key in present:
                self.reported_keys.add(key)
            values = [own.get(key, 0) for own in infos] if key in present else np.zeros(self.num_envs)
            info[key] = torch.from_numpy(np.array(values, np.float32))
        return Step(
            obs,
            torch.from_numpy(np.array(rewards, np.float32).reshape(self.num_envs)),
            torch.from_numpy(np.array(terminated, bool)),
            torch.from_numpy(np.array(truncated, bool)),
            final_obs,
            info,
        )


class GymnasiumEnvs(Adapter):
    """Single Gymnasium envs, stepped in turn. The other arguments are `Adapter`'s."""

    def __init__(self, envs: Sequence[gymnasium.Env], info_keys: Sequence[str] = (), **options: Any) -> None:
        super().__init__(envs, info_keys, **options)

    def _attach(self, env: Sequence[gymnasium.Env]) -> gymnasium.Space:
        self.envs, self.num_envs = list(env), len(env)
        return getattr(env[0], "action_space", gymnasium.Space())

    def reset(self, seed: int) -> Observation:
        return self._stack([env.reset(seed=seed + index)[0] for index, env in enumerate(self.envs)])

    def step(self, actions: Tensor) -> Step:
        results, ended = [], []
        for env, action in zip(self.envs, self._decoder.each(actions), strict=True):
            obs, reward, terminated, truncated, info = env.step(action)
            if terminated or truncated:
                # An env may write its next observation into the same array.
                ended.append(copy.deepcopy(obs))
                info, obs = dict(info), env.reset()[0]
            results.append((obs, reward, terminated, truncated, info))
        observations, rewards, terminations, truncations, infos = zip(*results, strict=True)
        final_obs = self._stack(ended) if ended else None
        return self._step(self._stack(observations), rewards, terminations, truncations, final_obs, infos)

    def call(self, method: str, *args: Any) -> list[Any]:
        return [env.get_wrapper_attr(method)(*args) for env in self.envs]

    def close(self) -> None:
        for env in self.envs:
            env.close()


class GymnasiumVectorEnv(Adapter):
    """A `gymnasium.vector.VectorEnv` in any autoreset mode. The arguments are `Adapter`'s.

    One that resets on the next step is reset at once where that is safe. Otherwise that step is marked `RESETTING`.
    """

    def _attach(self, env: VectorEnv) -> gymnasium.Space:
        # The adapter does that wrapper's work. Importing its class needs a package that few users have.
        env = env.env if isinstance(env, vector.VectorWrapper) and type(env).__name__ == "NumpyToTorch" else env
        self.env, self.num_envs = env, env.num_envs
        mode = getattr(env.unwrapped, "autoreset_mode", env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._mode = AutoresetMode(mode)
        if self._mode == AutoresetMode.NEXT_STEP and _can_reset_single_envs(env):
            self._mode = AutoresetMode.DISABLED
        return env.single_action_space

    def reset(self, seed: int) -> Observation:
        self._ended = np.zeros(self.num_envs, bool)
        return self._split(self.env.reset(seed=seed)[0])

    def step(self, actions: Tensor) -> Step:
        raw, rewards, terminated, truncated, info = self.env.step(self._decoder.batch(actions))
        obs, final_obs = self._split(raw), None
        done = np.array(terminated, bool) | np.array(truncated, bool)
        infos = [_info_of(info, index, (*self._info_keys, "final_obs", "final_info")) for index in range(len(done))]
        if done.any() and self._mode == AutoresetMode.SAME_STEP:
            final_obs = self._stack([infos[index]["final_obs"] for index in np.flatnonzero(done)])
            infos = [own.get("final_info", {}) if ended else own for own, ended in zip(infos, done, strict=True)]
        elif done.any():
            final_obs = select(obs, torch.from_numpy(done))
        step = self._step(obs, rewards, terminated, truncated, final_obs, infos)
        if self._mode == AutoresetMode.NEXT_STEP:
            step.info[RESETTING], self._ended = torch.from_numpy(self._ended), done
            step.reward.masked_fill_(step.info[RESETTING], 0.0)
        elif self._mode == AutoresetMode.DISABLED and done.any():
            return step._replace(obs=self._split(self.env.reset(options={"reset_mask": done})[0]))
        return step

    def close(self) -> None:
        self.env.close()


def _wrappers_of(env: VectorEnv) -> Iterator[vector.VectorWrapper]:
    """The wrappers around a vector env, from the outside in."""
    while isinstance(env, vector.VectorWrapper):
        yield env
        env = env.env


def _can_reset_single_envs(env: VectorEnv) -> bool:
    """Wrappers that keep statistics refuse a partial reset, or take it for a reset of every env."""
    stateless = vector.VectorActionWrapper | vector.VectorRewardWrapper | vector.VectorObservationWrapper
    return isinstance(env.unwrapped, vector.SyncVectorEnv | vector.AsyncVectorEnv) and all(
        isinstance(wrapper, stateless) and not isinstance(wrapper, NormalizeObservation)
        for wrapper in _wrappers_of(env)
    )


def _info_of(info: Any, index: int, keys: Sequence[str]) -> Mapping[str, Any]:
    """One env's part of a vector env's info, in which `_key` says which envs have `key`."""
    if isinstance(info, list):
        return info[index]
    return {
        key: _info_of(info[key], index, keys) if key == "final_info" else info[key][index]
        for key in keys
        if key in info and (f"_{key}" not in info or info[f"_{key}"][index])
    }
