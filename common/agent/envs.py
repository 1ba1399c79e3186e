"""Whatever a user gives as the env, under the core's contract."""

import functools
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv
from torch import Tensor

from common.agent.spaces import ObservationGroups, require_supported
from common.agent.wrappers import without_normalizers
from common.envs.base import Observation, Step, VecEnv, Wrapper
from common.envs.gymnasium import GymnasiumEnvs, GymnasiumVectorEnv
from common.envs.maniskill import ManiSkillEnv, is_maniskill, to_numpy
from common.envs.parallel import JoinedEnv
from common.envs.spaces import ActionDecoder
from common.errors import UserError
from common.model import ActorCritic

EnvLike = str | Callable[[], gymnasium.Env | VectorEnv] | gymnasium.Env | VectorEnv

_SUCCESS_KEYS = ("success", "is_success")


class AgentEnv(Wrapper):
    """The envs of an id or a function, or those that the user made, which are `borrowed` and never closed.

    Actions in [-1, 1] are scaled to the bounds. `success` is passed on once the env has reported it.
    `use_float64` is that of `ObservationGroups`.
    """

    def __init__(self, source: EnvLike, num_envs: int, use_float64: bool = False) -> None:
        make = functools.partial(_make, source) if isinstance(source, str) else source
        first: Any = make() if callable(make) else make
        if not (hasattr(first, "env_is_wrapped") or isinstance(first, gymnasium.Env | VectorEnv)):
            raise UserError(
                f"the env is of type {type(first).__name__}; give a Gymnasium id, a function that returns a "
                "gymnasium.Env, or a vector env"
            )
        is_single = isinstance(first, gymnasium.Env) and getattr(first.unwrapped, "num_envs", 1) == 1
        self.source, self.borrowed, self.can_make_more = source, not callable(make), callable(make) and is_single
        others: list[Any] = [make() for _ in range(num_envs - 1)] if callable(make) and is_single else []
        if any(other.unwrapped is first.unwrapped for other in others):
            raise UserError("the function returns the same env each time; make a new one in it, or pass the env")
        envs = [without_normalizers(env) for env in (first, *others)]
        self.observation_space, self.action_space = (_space(envs[0], role) for role in ("observation", "action"))
        self.groups = ObservationGroups(self.observation_space, use_float64)
        self.has_time_limit = getattr(getattr(first, "spec", None), "max_episode_steps", None) is not None
        self._adapters = self._adapt(envs)
        super().__init__(JoinedEnv(self._adapters) if len(self._adapters) > 1 else self._adapters[0])
        self.action_bounds = ActionDecoder(self.action_space, rescale=True).bounds

    def reset(self, seed: int) -> Observation:
        obs = self.env.reset(seed)
        for name, leaf in self.groups.spaces.items():
            if (shape := tuple(obs[name].shape[1:])) != leaf.shape and not np.prod(shape) == np.prod(leaf.shape) == 1:
                raise UserError(f"the env's {name} has shape {shape}; make its observation_space, {leaf}, agree")
        return obs

    def step(self, actions: Tensor) -> Step:
        step = self.env.step(actions)
        first, second = (step.info.pop(key) for key in _SUCCESS_KEYS)
        step.info["success"] = first if "success" in self._reported_keys else second
        return step

    def outcomes(self, episodes: dict[str, Tensor]) -> dict[str, Tensor]:
        """Drop `success` from finished episodes if the env has never reported it."""
        return {name: values for name, values in episodes.items() if name != "success" or self._reported_keys}

    def close(self) -> None:
        if not self.borrowed:
            self.env.close()

    @property
    def _reported_keys(self) -> set[str]:
        return self._adapters[0].reported_keys

    def _adapt(self, envs: list[Any]) -> list[Any]:
        options: dict[str, Any] = {"rescale_actions": True, "stack": self.groups.stack, "split": self.groups.split}
        if hasattr(envs[0], "env_is_wrapped"):
            from common.envs.sb3 import FromSB3

            return [FromSB3(envs[0], _SUCCESS_KEYS, **options)]
        if is_maniskill(envs[0]):
            return [self._adapt_maniskill(env) for env in envs]
        if isinstance(envs[0], VectorEnv):
            return [GymnasiumVectorEnv(envs[0], _SUCCESS_KEYS, **options)]
        return [GymnasiumEnvs(envs, _SUCCESS_KEYS, **options)]

    def _adapt_maniskill(self, env: Any) -> VecEnv:
        partial_reset = True
        if isinstance(env, gymnasium.vector.VectorWrapper):
            raise UserError(f"{type(env).__name__} cannot wrap a ManiSkill env here; pass the env without that wrapper")
        if isinstance(env, VectorEnv):
            # The adapter does the work of ManiSkillVectorEnv, which has no public name for the env inside it.
            env, partial_reset = without_normalizers(vars(env)["_env"]), not vars(env)["ignore_terminations"]
        decode = ActionDecoder(self.action_space, rescale=True).batch
        return ManiSkillEnv(env, lambda obs: self.groups.split(to_numpy(obs)), _SUCCESS_KEYS, partial_reset, decode)


def uses_float64(model: ActorCritic | None) -> bool:
    """Our own network normalises an observation before it rounds it. A user's `model` expects float32."""
    return model is None


def _space(env: Any, role: str) -> gymnasium.Space:
    """One env's observation or action space."""
    if isinstance(env, VectorEnv):
        space = getattr(env, f"single_{role}_space")
    elif is_maniskill(env):
        space = env.get_wrapper_attr(f"single_{role}_space")
    else:
        space = getattr(env, f"{role}_space")
    require_supported(space, role)
    return space


def _make(env_id: str) -> gymnasium.Env:
    try:
        return gymnasium.make(env_id)
    except (gymnasium.error.Error, ImportError) as error:
        cause = " ".join(str(error).split()).rstrip(".")
        is_missing = isinstance(error, gymnasium.error.DependencyNotInstalled | ImportError)
        cure = "install what it needs" if is_missing else "check the id, or write module:Id to import its module"
        raise UserError(f"cannot make the env {env_id!r} ({cause}); {cure}") from error
