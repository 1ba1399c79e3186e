"""The work of `evaluate`."""

import functools
from typing import Any

from common.checkpoint import load_checkpoint
from common.envs.parallel import spread
from common.errors import UserError
from common.evaluation import Report, run_episodes, seeded_sampling
from common.files import make_folder
from common.seeds import Stream, derive_seed
from stack_cube.config import FAST, PROJECT, EvaluateConfig
from stack_cube.episodes import judged_envs, report
from stack_cube.film import film_episodes
from stack_cube.policy import Policy
from stack_cube.robot.from_urdf import load_arm
from stack_cube.vulkan import require_vulkan

_ENVS = 4
"""The same whatever the number of cores, so that a seed gives the same episodes everywhere."""


def evaluate(**settings: Any) -> Report:
    """Takes the fields of `EvaluateConfig`. The task's come from the checkpoint unless they are given."""
    options = EvaluateConfig().replace(**settings).evaluation
    checkpoint = load_checkpoint(options.checkpoint, PROJECT)
    trained = checkpoint.settings(FAST).task
    config, policy = EvaluateConfig(task=trained).replace(**settings), Policy(checkpoint)
    if (config.task.control_mode, config.task.image_size) != (trained.control_mode, trained.image_size):
        raise UserError(
            "a policy only works with the --control-mode and --image-size that it was trained on; drop them"
        )
    arm = load_arm(config.task.robot_urdf) if "robot_urdf" in settings else policy.env_kwargs["robot_urdf"]
    env_kwargs = policy.env_kwargs | config.task.flat() | {"robot_urdf": arm}
    folder = None if options.out is None else make_folder(options.out)
    require_vulkan()
    act = functools.partial(policy, deterministic=options.deterministic)
    seed = derive_seed(Stream.EVALUATION, options.seed)
    build = functools.partial(judged_envs, env_kwargs)
    with spread(build, min(_ENVS, options.episodes), config.workers.num_workers) as env:
        result = report(run_episodes(env, act, options.episodes, seed, show_progress=True))
    if folder is not None:
        result.write(folder)
        if config.film.videos:
            with seeded_sampling(seed):
                film_episodes(act, env_kwargs, range(seed, seed + min(config.film.videos, options.episodes)), folder)
    return result
