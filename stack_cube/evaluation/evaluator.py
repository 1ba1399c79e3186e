"""Evaluate a checkpoint."""

import functools
from collections.abc import Callable
from typing import Any

from torch import Tensor

from common.checkpoint import load_checkpoint
from common.cli.settings import flag
from common.envs.base import Observation
from common.envs.parallel import spread
from common.errors import UserError, notice
from common.evaluation import Report, run_episodes, seeded_sampling
from common.registry import bare_name
from common.run.seeds import Stream, derive_seed
from common.storage.files import make_folder
from common.storage.outputs import output_folder
from stack_cube.assets.from_urdf import load_arm
from stack_cube.assets.object_files import load_objects
from stack_cube.config import ENV_ID, FAST, PROJECT, EvaluateConfig, TaskConfig
from stack_cube.evaluation.episodes import evaluation_envs, report
from stack_cube.evaluation.failure_map import draw_failure_map
from stack_cube.evaluation.recording import record_episodes
from stack_cube.evaluation.video import cameras_in
from stack_cube.models.rig.policy import Actor
from stack_cube.policy import Policy, is_for_rig, load_rig_policy, saved_objects, task_of
from stack_cube.sim.vulkan import require_vulkan
from stack_cube.task.base import TASKS, env_kwargs
from stack_cube.vector.rig_vec_env import ATTEMPTS, RigVecEnv

_ENVS = 4
"""Independent of the number of cores, so that a seed gives the same episodes everywhere."""


def evaluate(**settings: Any) -> Report:
    """Takes the fields of `EvaluateConfig`. The task's come from the checkpoint unless they are given."""
    options = EvaluateConfig().replace(**settings).evaluation
    checkpoint = load_checkpoint(options.checkpoint, PROJECT)
    if settings.get("rig") is not None or is_for_rig(checkpoint):
        return _evaluate_on_rig(EvaluateConfig().replace(**settings), set(settings))
    trained = checkpoint.settings(FAST).task
    config, policy = EvaluateConfig(task=trained).replace(**settings), Policy(checkpoint)
    config = config.replace(**_task_to_evaluate(trained, settings))
    if (config.task.control_mode, config.task.image_size) != (trained.control_mode, trained.image_size):
        raise UserError(
            "a policy only works with the --control-mode and --image-size that it was trained on; drop them"
        )
    if "truth" in policy.model.inputs:
        notice(
            "This policy reads the objects' poses, so its figures are not those of a policy that works from cameras."
        )
    arm = load_arm(config.task.robot_urdf) if "robot_urdf" in settings else policy.env_kwargs["robot_urdf"]
    objects = {role: model for role, model in saved_objects(checkpoint).items() if role not in settings}
    objects |= load_objects(object=settings.get("object"), target=settings.get("target"))
    kwargs = env_kwargs(config.task, objects) | {"robot_urdf": arm, "obs_mode": policy.env_kwargs["obs_mode"]}
    folder = None if options.out is None else make_folder(options.out)
    require_vulkan()
    act = functools.partial(policy, deterministic=options.deterministic)
    if config.inspection.blank_images:
        act = functools.partial(_with_blank_images, act)
    seed = derive_seed(Stream.EVALUATION, options.seed)
    build = functools.partial(evaluation_envs, kwargs, env_id=config.task.chosen_id)
    with spread(build, min(_ENVS, options.episodes), config.workers.num_workers) as env:
        result = report(run_episodes(env, act, options.episodes, seed, show_progress=True))
    if folder is not None:
        with output_folder(folder, "episode_[0-9]*.mp4", "trajectories.h5", "trajectories.json") as new:
            result.write(new)
            draw_failure_map(result.rows, new / "failure_map.png")
            if videos := min(config.inspection.videos, options.episodes):
                with seeded_sampling(seed):
                    record_episodes(act, config, kwargs, range(seed, seed + videos), new)
    return result


def _task_to_evaluate(trained: TaskConfig, given: dict[str, Any]) -> dict[str, str]:
    """The `task` and the `env_id`. A module is imported only if the user names it, never because a checkpoint does."""
    task = given.get("task", bare_name(trained.task))
    env_id = given.get("env_id", ENV_ID if "task" in given else trained.env_id)
    if "env_id" not in given and ":" in env_id:
        raise UserError(f"this policy is for an env in a module; to import that, add --env-id {env_id}")
    if "task" not in given and ":" in trained.task and task not in TASKS.names():
        raise UserError(f"this policy is for a task in a module; to import that, add --task {trained.task}")
    return {"task": task, "env_id": env_id}


def _evaluate_on_rig(config: EvaluateConfig, given: set[str]) -> Report:
    """Attempts on the simulated desks of training. `deploy --rehearse` has an independent model, and videos."""
    options = config.evaluation
    if foreign := sorted(given & config.task.flat().keys() - {"task"}):
        raise UserError(f"{flag(foreign[0])} does not apply to a policy for a rig; drop it")
    policy = load_rig_policy(options.checkpoint, config.inspection.rig)
    task = type(task_of(policy, config.task.task if "task" in given else None))
    folder = None if options.out is None else make_folder(options.out)
    require_vulkan()
    kwargs, act = {"task": task, "robot_urdf": policy.arm, "image_size": policy.image_size}, Actor(policy)
    with RigVecEnv(policy.rig, policy.objects, kwargs, 0.0, min(_ENVS, options.episodes)) as env:
        env.configure(ATTEMPTS)
        shown = functools.partial(_with_blank_images, act) if config.inspection.blank_images else act
        seed = derive_seed(Stream.EVALUATION, options.seed)
        result = report(run_episodes(env, shown, options.episodes, seed, show_progress=True))
    if folder is not None:
        with output_folder(folder) as new:
            result.write(new)
            draw_failure_map(result.rows, new / "failure_map.png")
    return result


def _with_blank_images(act: Callable[[Observation], Tensor], obs: Observation) -> Tensor:
    return act(obs | {camera: 0 * obs[camera] for camera in cameras_in(obs)})
