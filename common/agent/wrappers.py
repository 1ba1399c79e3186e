"""Normalising wrappers around a user's env. Their statistics belong to no policy, so an agent cannot keep them."""

import copy
from typing import Any

import gymnasium
from gymnasium import vector, wrappers

from common.errors import UserError

_REWARD_NORMALIZERS = (wrappers.NormalizeReward, wrappers.vector.NormalizeReward)
_OBSERVATION_NORMALIZERS = (wrappers.NormalizeObservation, wrappers.vector.NormalizeObservation)


def without_normalizers(env: Any) -> Any:
    """`env` with its true rewards. It is left as it is: the wrappers outside a reward normaliser are copied.

    An observation normaliser is refused, since `act` could not tell a raw observation from a normalised one.
    """
    if hasattr(env, "env_is_wrapped"):
        return _without_vec_normalize(env)
    if isinstance(env, _OBSERVATION_NORMALIZERS):
        raise _refusal("NormalizeObservation")
    if isinstance(env, _REWARD_NORMALIZERS):
        return without_normalizers(env.env)
    if isinstance(env, vector.SyncVectorEnv | vector.AsyncVectorEnv):
        for statistics, wrapper in (("obs_rms", "NormalizeObservation"), ("return_rms", "NormalizeReward")):
            if any(env.call("has_wrapper_attr", statistics)):
                raise _refusal(wrapper)
    if not isinstance(env, gymnasium.Wrapper | vector.VectorWrapper):
        return env
    if (inner := without_normalizers(env.env)) is env.env:
        return env
    if isinstance(env, gymnasium.RewardWrapper | vector.VectorRewardWrapper):
        # A clip that is meant for normalised rewards would spoil the true ones.
        raise _refusal(f"NormalizeReward inside {type(env).__name__}")
    outer = copy.copy(env)
    outer.env = inner
    return outer


def _without_vec_normalize(env: Any) -> Any:
    from stable_baselines3.common.vec_env import VecNormalize, unwrap_vec_normalize

    if isinstance(env, VecNormalize) and not env.norm_obs:
        return _without_vec_normalize(env.venv)
    if unwrap_vec_normalize(env) is not None:
        raise _refusal("VecNormalize")
    for wrapper in (wrappers.NormalizeObservation, wrappers.NormalizeReward):
        if any(env.env_is_wrapped(wrapper)):
            raise _refusal(wrapper.__name__)
    return env


def _refusal(wrapper: str) -> UserError:
    return UserError(
        f"the env is wrapped in {wrapper}, whose statistics an agent cannot save or undo; remove that wrapper and any "
        "clipping of its output, since the agent normalises observations and rewards itself"
    )
