"""Whatever a user gives as the env, under the core's contract."""

import functools
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv
from gymnasium.wrappers.vector import NormalizeObservation, NormalizeReward
from torch import Tensor

from common.agent.spaces import ObservationGroups, require_supported
from common.envs.base import Observation, Step, Wrapper
from common.envs.gymnasium import Adapter, GymnasiumEnvs, GymnasiumVectorEnv, wrappers_of
from common.errors import UserError, notice

EnvLike = str | Callable[[], gymnasium.Env | VectorEnv] | gymnasium.Env | VectorEnv

_SUCCESS_KEYS = ("success", "is_success")


class AgentEnv(Wrapper):
    """The envs of an id or a function, or those that the user made, which are `borrowed` and never closed.

    Actions in [-1, 1] are scaled to the bounds. `success` is passed on once the env has reported it.
    A vector `NormalizeReward` wrapper is undone, so that logs and rankings have the true return.
    """

    env: Adapter

    def __init__(self, source: EnvLike, num_envs: int) -> None:
        make = functools.partial(_make, source) if isinstance(source, str) else source
        first: Any = make() if callable(make) else make
        self.source, self.borrowed = source, not callable(make)
        self.can_make_more = callable(make) and isinstance(first, gymnasium.Env)
        """A second vector env would lack the statistics that the first one's wrappers hold."""
        is_sb3 = hasattr(first, "env_is_wrapped")
        if not (is_sb3 or isinstance(first, gymnasium.Env | VectorEnv)):
            raise UserError(
                f"the env is of type {type(first).__name__}; give a Gymnasium id, a function that returns a "
                "gymnasium.Env, or a vector env"
            )
        prefix = "single_" if isinstance(first, VectorEnv) else ""
        self.observation_space = getattr(first, f"{prefix}observation_space")
        self.action_space = getattr(first, f"{prefix}action_space")
        require_supported(self.observation_space, "observation")
        require_supported(self.action_space, "action")
        self.groups = ObservationGroups(self.observation_space)
        self.has_time_limit = getattr(getattr(first, "spec", None), "max_episode_steps", None) is not None
        options: dict[str, Any] = {"rescale_actions": True, "stack": self.groups.stack, "split": self.groups.split}
        if is_sb3:
            from common.envs.sb3 import FromSB3

            super().__init__(FromSB3(first, _SUCCESS_KEYS, **options))
        elif isinstance(first, VectorEnv):
            super().__init__(GymnasiumVectorEnv(first, _SUCCESS_KEYS, **options))
        else:
            others: list[Any] = [make() for _ in range(num_envs - 1)] if callable(make) else []
            if any(other.unwrapped is first.unwrapped for other in others):
                raise UserError("the function returns the same env each time; make a new one in it, or pass the env")
            super().__init__(GymnasiumEnvs([first, *others], _SUCCESS_KEYS, **options))
        self.action_bounds = self.env.action_bounds
        wrappers = list(wrappers_of(first))
        self._reward_scalers = [each for each in wrappers if isinstance(each, NormalizeReward)]
        if any(isinstance(wrapper, NormalizeObservation) for wrapper in wrappers):
            notice(
                "`act` will need observations as NormalizeObservation gives them, and `save` does not keep that "
                "wrapper's statistics. The agent normalises observations itself, so you can drop the wrapper."
            )

    def reset(self, seed: int) -> Observation:
        obs = self.env.reset(seed)
        for name, leaf in self.groups.spaces.items():
            if (shape := tuple(obs[name].shape[1:])) != leaf.shape and not np.prod(shape) == np.prod(leaf.shape) == 1:
                raise UserError(f"the env's {name} has shape {shape}; make its observation_space, {leaf}, agree")
        return obs

    def step(self, actions: Tensor) -> Step:
        step = self.env.step(actions)
        for scaler in self._reward_scalers:
            step.reward.mul_(float(np.sqrt(scaler.return_rms.var + scaler.epsilon)))
        first, second = (step.info.pop(key) for key in _SUCCESS_KEYS)
        step.info["success"] = first if "success" in self.env.reported_keys else second
        return step

    def outcomes(self, episodes: dict[str, Tensor]) -> dict[str, Tensor]:
        """Drop `success` from finished episodes if the env has never reported it."""
        return {name: values for name, values in episodes.items() if name != "success" or self.env.reported_keys}

    def close(self) -> None:
        if not self.borrowed:
            self.env.close()


def _make(env_id: str) -> gymnasium.Env:
    try:
        return gymnasium.make(env_id)
    except (gymnasium.error.Error, ImportError) as error:
        cause = " ".join(str(error).split()).rstrip(".")
        is_missing = isinstance(error, gymnasium.error.DependencyNotInstalled | ImportError)
        cure = "install what it needs" if is_missing else "check the id, or write module:Id to import its module"
        raise UserError(f"cannot make the env {env_id!r} ({cause}); {cure}") from error
