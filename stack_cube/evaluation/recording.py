"""Episodes as ManiSkill trajectories, and as videos."""

import functools
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import imageio.v2 as imageio
from torch import Tensor

from common.envs.base import Observation
from stack_cube import make_env
from stack_cube.config import EvaluateConfig
from stack_cube.evaluation.video import frame
from stack_cube.task.rules import CONFIRM_STEPS, CONTROL_HZ


def record_episodes(
    act: Callable[[Observation], Tensor], config: EvaluateConfig, env_kwargs: dict[str, Any], seeds: range, folder: Path
) -> None:
    """Write `trajectories.h5`, and `episode_0.mp4` and on, which end with the second that a success must last."""
    plain = make_env(config.task.chosen_id, **env_kwargs, render_mode="rgb_array")
    # Only now, since making the env has chosen the Vulkan driver.
    from mani_skill import logger
    from mani_skill.utils.wrappers.record import RecordEpisode

    logger.addFilter(_is_not_about_git)
    with RecordEpisode(plain, str(folder), trajectory_name="trajectories", save_video=False) as env:
        # The record of the env's arguments is JSON, so it has the settings and not what they name.
        env._json_data["env_info"]["env_kwargs"] |= config.task.env_kwargs()
        task: Any = env.unwrapped
        image = functools.partial(frame, config.inspection.render_mode, wide_view=lambda: task.render()[0])
        for index, seed in enumerate(seeds):
            with imageio.get_writer(folder / f"episode_{index}.mp4", fps=CONTROL_HZ) as video:
                (obs, _), over = env.reset(seed=seed), False
                while not over:
                    video.append_data(image(obs))
                    obs, _, terminated, truncated, _ = env.step(act(obs))
                    over = terminated or truncated
                for _ in range(CONFIRM_STEPS):
                    task.hold_still()
                    video.append_data(image(task.get_obs()))


def _is_not_about_git(record: logging.LogRecord) -> bool:
    """ManiSkill's recorder warns whenever ManiSkill itself is not a git checkout."""
    return "not installed with git" not in record.getMessage()
