"""The defaults that depend on an env's spaces."""

from typing import Any

from common.agent.config import Config
from common.agent.envs import AgentEnv
from common.agent.networks import has_images

_FEWEST_STEPS = 32
"""Advantages need some steps of each env to look ahead over."""


def fitted_settings(config: Config, env: AgentEnv) -> dict[str, Any]:
    """Better values than `config`'s, for the settings that the user has not chosen."""
    ppo = config.ppo
    # A vector env brings its own number of envs, and the rollout keeps its size.
    num_steps = max(ppo.batch_size // env.num_envs, min(ppo.num_steps, _FEWEST_STEPS))
    settings: dict[str, Any] = {"num_envs": env.num_envs, "num_steps": num_steps}
    if has_images(env.groups.spaces):
        settings |= {"learning_rate": 5e-4, "update_epochs": 4, "num_minibatches": 8, "ent_coef": 0.01}
    return settings
