"""An SO-101 arm stacks a red cube on a green one, from two cameras, in ManiSkill."""

import runpy
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium
from gymnasium.envs.registration import WrapperSpec

runpy.run_path(str(Path(__file__).parents[1] / "common/cli/name_clash.py"))["require_our_common"]()

from common.errors import UserError  # noqa: E402
from stack_cube.config import ENV_ID, EPISODE_STEPS, PROJECT, TASK_IDS  # noqa: E402

if TYPE_CHECKING:
    from stack_cube.policy import Policy

__all__ = ["load_policy"]

# As ManiSkill registers its own tasks, but without importing it.
for _task, _env_id in TASK_IDS.items():
    gymnasium.register(
        _env_id,
        entry_point="stack_cube.env:StackCubeEnv",
        kwargs={"task": _task},
        max_episode_steps=EPISODE_STEPS,
        disable_env_checker=True,
        additional_wrappers=(
            WrapperSpec(
                "MSTimeLimit", "mani_skill.utils.registration:TimeLimitWrapper", {"max_episode_steps": EPISODE_STEPS}
            ),
        ),
    )


def load_policy(checkpoint: str | Path | None = None) -> "Policy":
    """The policy in a checkpoint file or a run folder, or else the shipped one."""
    from common.checkpoint import load_checkpoint
    from stack_cube.policy import Policy

    return Policy(load_checkpoint(checkpoint, PROJECT))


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
