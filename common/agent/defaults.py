"""The defaults that depend on an env's spaces."""

from typing import Any

from gymnasium.spaces import Box

from common.agent.config import DEFAULTS
from common.agent.envs import AgentEnv
from common.agent.spaces import has_images
from common.config import PPOConfig
from common.envs.spaces import leaves

_FEWEST_STEPS = 32
"""Advantages need some steps of each env to look ahead over."""


def fitted_settings(ppo: PPOConfig, env: AgentEnv, num_envs: int) -> dict[str, Any]:
    """Better values than `ppo`'s for `num_envs` copies of `env`, for the settings that the user has not chosen."""
    settings: dict[str, Any] = {}
    if has_images(env.groups.spaces):
        settings = {"learning_rate": 5e-4, "update_epochs": 4, "num_minibatches": 8, "ent_coef": 0.01}
    elif any(isinstance(leaf, Box) for leaf in leaves(env.action_space).values()):
        # Locomotion settles on a poor gait if its noise shrinks early. A wider first Gaussian helps too, but its
        # clipping biases the mean action of a short run.
        if not ppo.ent_coef:
            settings |= {"ent_coef": 0.01, "final_ent_share": 0.0}
        if ppo.batch_size == DEFAULTS.ppo.batch_size:
            ppo = ppo.replace(num_steps=2 * ppo.num_steps)
            settings |= {"num_minibatches": 8}
    return settings | fitted_rollout(ppo, num_envs)


def fitted_rollout(ppo: PPOConfig, num_envs: int) -> dict[str, Any]:
    """A vector env brings its own number of envs, and the rollout keeps its size."""
    return {"num_envs": num_envs, "num_steps": max(ppo.batch_size // num_envs, min(ppo.num_steps, _FEWEST_STEPS))}
