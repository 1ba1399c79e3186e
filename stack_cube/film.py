"""Episodes as ManiSkill trajectories, and as videos with a wide view beside what the policy sees."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import imageio.v2 as imageio
import numpy as np
from PIL import Image
from torch import Tensor

from common.envs.base import Observation
from stack_cube import ENV_ID
from stack_cube.config import TaskConfig
from stack_cube.models import CAMERAS
from stack_cube.task import CONFIRM_STEPS, CONTROL_HZ


def film_episodes(
    act: Callable[[Observation], Tensor], config: TaskConfig, env_kwargs: dict[str, Any], seeds: range, folder: Path
) -> None:
    """Write `trajectories.h5`, and `episode_0.mp4` and on, which end with the second that the tower must stand."""
    plain = gymnasium.make(ENV_ID, **env_kwargs, render_mode="rgb_array")
    # Only now, since making the env has chosen the Vulkan driver.
    from mani_skill.utils.wrappers.record import RecordEpisode

    with RecordEpisode(plain, str(folder), trajectory_name="trajectories", save_video=False) as env:
        # The record of the env's arguments is JSON, so it names the arm by its file.
        env._json_data["env_info"]["env_kwargs"]["robot_urdf"] = config.robot_urdf
        task: Any = env.unwrapped
        for index, seed in enumerate(seeds):
            with imageio.get_writer(folder / f"episode_{index}.mp4", fps=CONTROL_HZ) as video:
                (obs, _), over = env.reset(seed=seed), False
                while not over:
                    video.append_data(_frame(task, obs))
                    obs, _, terminated, truncated, _ = env.step(act(obs))
                    over = terminated or truncated
                for _ in range(CONFIRM_STEPS):
                    task.hold_still()
                    video.append_data(_frame(task, task.get_obs()))


def _frame(task: Any, obs: Observation) -> np.ndarray:
    wide = task.render()[0].numpy()
    side = len(wide) // len(CAMERAS)
    seen = [
        Image.fromarray(obs[camera][0].numpy()).resize((side, side), Image.Resampling.NEAREST) for camera in CAMERAS
    ]
    return np.hstack([wide, np.vstack([np.asarray(picture) for picture in seen])])
