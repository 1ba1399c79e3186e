"""Making the task, or a user's variant of it, by its id."""

from typing import Any

import gymnasium

from common.errors import UserError
from stack_cube.config import ENV_ID


def make_env(env_id: str, **kwargs: Any) -> gymnasium.Env:
    """`env_id` is ours, or `MODULE:ID` for a subclass of `StackCubeEnv` that the module registers."""
    from stack_cube.env import StackCubeEnv  # This chooses the Vulkan driver, before a user's module loads SAPIEN.

    cure = f"give {ENV_ID}, or MODULE:ID for a subclass of it that the module registers"
    try:
        env = gymnasium.make(env_id, **kwargs)
    except (gymnasium.error.Error, ModuleNotFoundError, TypeError) as error:
        raise UserError(f"cannot make --env-id {env_id} ({str(error)[:120]}); {cure}") from error
    if not isinstance(env.unwrapped, StackCubeEnv):
        raise UserError(f"--env-id {env_id} is another task; {cure}")
    return env
