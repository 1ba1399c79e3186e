"""Gymnasium envs, single and vector, under the core's contract."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.vector import AutoresetMode, VectorEnv
from torch import Tensor

from common.envs.base import Observation, Step, VecEnv, from_arrays, stack_arrays
from common.errors import UserError


class GymnasiumEnvs(VecEnv):
    """Single Gymnasium envs, stepped in turn. `info_keys` are passed on; one that a step lacks counts as 0."""

    def __init__(self, envs: Sequence[gymnasium.Env], info_keys: Sequence[str] = ()) -> None:
        self.envs, self.num_envs, self._info_keys = list(envs), len(envs), info_keys

    def reset(self, seed: int) -> Observation:
        return stack_arrays([env.reset(seed=seed + index)[0] for index, env in enumerate(self.envs)])

    def step(self, actions: Tensor) -> Step:
        results, final_obs = [], []
        for env, action in zip(self.envs, actions.cpu().numpy(), strict=True):
            obs, reward, terminated, truncated, info = env.step(action)
            if terminated or truncated:
                # An env may write its next observation into the same array.
                final_obs.append(copy.deepcopy(obs))
                info, obs = dict(info), env.reset()[0]
            results.append((obs, reward, terminated, truncated, info))
        observations, rewards, terminations, truncations, infos = zip(*results, strict=True)
        return step_from_arrays(
            stack_arrays(observations), rewards, terminations, truncations, final_obs, infos, self._info_keys
        )

    def call(self, method: str, *args: Any) -> list[Any]:
        return [env.get_wrapper_attr(method)(*args) for env in self.envs]

    def close(self) -> None:
        for env in self.envs:
            env.close()


class GymnasiumVectorEnv(VecEnv):
    """A `gymnasium.vector.VectorEnv`, whenever it resets by itself: on the next step, on the same one, or never."""

    def __init__(self, env: VectorEnv, info_keys: Sequence[str] = ()) -> None:
        self.env, self.num_envs, self._info_keys = env, env.num_envs, info_keys
        mode = getattr(env.unwrapped, "autoreset_mode", env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._resets_itself = AutoresetMode(mode) == AutoresetMode.SAME_STEP
        resets_in_part = isinstance(env.unwrapped, gymnasium.vector.SyncVectorEnv | gymnasium.vector.AsyncVectorEnv)
        if not (self._resets_itself or resets_in_part):
            raise UserError(
                f"{type(env.unwrapped).__name__} can neither reset on the same step nor reset single envs; "
                "make it with vectorization_mode='sync'"
            )

    def reset(self, seed: int) -> Observation:
        return from_arrays(self.env.reset(seed=seed)[0])

    def step(self, actions: Tensor) -> Step:
        obs, rewards, terminated, truncated, info = self.env.step(actions.cpu().numpy())
        done = terminated | truncated
        ended = np.flatnonzero(done).tolist()
        sources = [info.get("final_info", {}) if self._resets_itself and flag else info for flag in done]
        infos = [{key: source[key][i] for key in self._info_keys if key in source} for i, source in enumerate(sources)]
        if self._resets_itself:
            final_obs = [info["final_obs"][index] for index in ended]
        else:
            final_obs = [copy.deepcopy(_row(obs, index)) for index in ended]
            if ended:
                obs = self.env.reset(options={"reset_mask": done})[0]
        return step_from_arrays(from_arrays(obs), rewards, terminated, truncated, final_obs, infos, self._info_keys)

    def close(self) -> None:
        self.env.close()


def step_from_arrays(
    obs: Observation,
    rewards: Any,
    terminated: Any,
    truncated: Any,
    final_obs: Sequence[Any],
    infos: Sequence[Mapping[str, Any]],
    info_keys: Sequence[str],
) -> Step:
    """A `Step` from per-env sequences, as Gymnasium and SB3 give them."""
    return Step(
        obs,
        torch.from_numpy(np.array(rewards, np.float32)),
        torch.from_numpy(np.array(terminated, bool)),
        torch.from_numpy(np.array(truncated, bool)),
        stack_arrays(final_obs) if final_obs else None,
        {key: torch.from_numpy(np.array([info.get(key, 0) for info in infos], np.float32)) for key in info_keys},
    )


def _row(obs: Any, index: int) -> Any:
    return {name: array[index] for name, array in obs.items()} if isinstance(obs, Mapping) else obs[index]
