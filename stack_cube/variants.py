"""Making the task, or a user's variant of it, by its id."""

from typing import Any, NamedTuple

import gymnasium

from common.errors import UserError
from stack_cube.config import ENV_ID, EPISODE_STEPS
from stack_cube.task.camera_views import Cameras, described


class TaskTraits(NamedTuple):
    """What training must know of a task, whose envs may be in other processes."""

    cameras: Cameras
    has_own_rules: bool
    """Whether its success rule or its reward differs from stacking's."""
    expert: Any


def task_traits(env: Any) -> TaskTraits:
    from stack_cube.sim.cameras import describe

    cameras = described(env.views, env.task.image_size)
    if env.overrides("_default_sensor_configs"):
        cameras = {f"{name}_rgb": describe(sensor.config) for name, sensor in env.scene.sensors.items()}
    rules = "evaluate", "reward_terms", "compute_dense_reward", "compute_normalized_dense_reward"
    return TaskTraits(cameras, env.overrides(*rules), type(env).expert)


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
    # A subclass may be registered with no time limit.
    return env if env.spec and env.spec.max_episode_steps else gymnasium.wrappers.TimeLimit(env, EPISODE_STEPS)
