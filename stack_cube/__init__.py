"""An SO-101 arm stacks a red cube on a green one, from two cameras, in ManiSkill."""

import runpy
from pathlib import Path
from typing import TYPE_CHECKING

import gymnasium
from gymnasium.envs.registration import WrapperSpec

runpy.run_path(str(Path(__file__).parents[1] / "common/cli/name_clash.py"))["require_our_common"]()

from stack_cube.config import ENV_ID, EPISODE_STEPS, PROJECT, TASK_IDS  # noqa: E402

if TYPE_CHECKING:
    from stack_cube.policy import Policy

__all__ = ["load_policy"]

_ENTRY_POINTS = {
    ENV_ID: "env:StackCubeEnv",
    TASK_IDS["lift"]: "tasks.lift:LiftCubeEnv",
    TASK_IDS["place"]: "tasks.place:PlaceCubeEnv",
}

# As ManiSkill registers its own tasks, but without importing it.
for _env_id, _entry_point in _ENTRY_POINTS.items():
    gymnasium.register(
        _env_id,
        entry_point=f"stack_cube.{_entry_point}",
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
