"""The envs that training steps: one batch on ManiSkill's GPU backend, or CPU scenes in worker processes."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, cast

import gymnasium
import psutil
import torch

from common import ranks
from common.envs.base import VecEnv
from common.envs.maniskill import ManiSkillEnv
from common.envs.parallel import spread, spread_beside
from common.errors import UserError, notice
from common.parallel.hardware import usable_cores
from stack_cube import make_env
from stack_cube.config import ENV_ID, EPISODE_STEPS, Config
from stack_cube.models.rig.policy import RigPolicy
from stack_cube.task.episode_rules import EpisodeRules
from stack_cube.task.rules import CONFIRM_STEPS
from stack_cube.training.held_actions import HELD_STEPS
from stack_cube.training.video_recorder import VideoRecorder
from stack_cube.vector.cpu_vec_env import CpuVecEnv
from stack_cube.vector.rig_vec_env import RigVecEnv
from stack_cube.vector.subclass_vec_env import SubclassVecEnv

_VALIDATION_ENVS = 8
# Measured, and rounded up.
_WORKER_BYTES, _SCENE_BYTES = 750e6, 5e6


class TrainingEnvs(NamedTuple):
    """Both need `configure(rules)`, and the validation envs have `traits()`."""

    training: VideoRecorder
    validation: VideoRecorder


@contextlib.contextmanager
def open_envs(
    config: Config, env_kwargs: dict[str, Any], device: torch.device, on_rig: RigPolicy | None = None
) -> Iterator[TrainingEnvs]:
    # If success ends the episode, reward it as if it lasted for ever, or hovering just short of it would earn more.
    gamma, lasts = config.ppo.gamma, config.ppo.bootstrap_terminal or not config.simulation.partial_reset
    bonus = 0.0 if lasts else gamma / max(1 - gamma, 1 / EPISODE_STEPS)
    # A policy that must discover letting go needs a bonus that outweighs its early fallen towers. The state teacher
    # also has the progress reward, and with a larger bonus it drops the cube from a height to save time.
    bonus *= {"scripted": 1, "ppo": 1.2, "none": 3}[config.warm_start.teacher]
    stepper = CpuVecEnv if config.task.env_id == ENV_ID else SubclassVecEnv
    build: Callable[[int], VecEnv] = functools.partial(stepper, env_kwargs, bonus, env_id=config.task.env_id)
    if on_rig is not None:
        bonus *= HELD_STEPS if config.explores_on_a_rig else 1
        patient = config.explores_on_a_rig
        build = functools.partial(RigVecEnv, on_rig.rig, on_rig.objects, env_kwargs, bonus, patient=patient)
    settings, workers = config.validation, config.workers.num_workers
    count = settings.num_eval_envs or min(_VALIDATION_ENVS, config.run.eval_episodes)
    with contextlib.ExitStack() as stack:
        if config.simulation.gpu_sim and device.type == "cuda":
            # Validation stays on the CPU backend, which `evaluate` uses too.
            validation = stack.enter_context(spread(build, count, workers or usable_cores()))
            training: VecEnv = stack.enter_context(BatchedEnvs(config, env_kwargs, bonus))
        else:
            training = stack.enter_context(spread(build, _affordable_envs(config), workers))
            validation = stack.enter_context(spread_beside(training, build, count))
        yield TrainingEnvs(*(VideoRecorder(env, settings.render_mode) for env in (training, validation)))


class BatchedEnvs(ManiSkillEnv):
    """All envs in one ManiSkill env."""

    def __init__(self, config: Config, env_kwargs: dict[str, Any], success_bonus: float) -> None:
        simulation = config.simulation
        if simulation.reconfiguration_freq and simulation.partial_reset:
            raise UserError("a GPU rebuilds all scenes together; add --no-partial-reset to --reconfiguration-freq")
        if config.warm_start.near_goal_share:
            raise UserError("start states are constructed on the CPU only; add --no-gpu-sim to --near-goal-share")
        env = make_env(config.task.env_id, obs_mode="rgb+state", num_envs=config.ppo.num_envs, **env_kwargs)
        self._episodes = _TrainingEpisodes(env, success_bonus)
        super().__init__(self._episodes, info_keys=self._episodes.info_keys)

    def configure(self, rules: EpisodeRules) -> None:
        self._episodes.rules, self.env.unwrapped.reconfiguration_freq = rules, rules.reconfiguration_freq
        self.env.unwrapped._obs_mode = "rgb+state" if rules.images else "state_dict"

    def wide_view(self) -> torch.Tensor:
        return self.env.unwrapped.render_rgb_array()[0]


class _TrainingEpisodes(gymnasium.Wrapper):
    """A batch cannot step single envs ahead, so the one-second check runs inside the episode, with zero actions."""

    def __init__(self, env: gymnasium.Env, success_bonus: float) -> None:
        super().__init__(env)
        self._scene = cast(Any, env.unwrapped)
        self.rules, self._success_bonus = EpisodeRules(), success_bonus
        self.info_keys = ("success", "grasped", *self._terms())
        self._grasped = self._succeeded = torch.zeros(self._scene.num_envs, dtype=torch.bool, device=self._scene.device)
        self._wait = self._grasped.long()
        """The steps for which each env's success must still last."""

    def step(self, action: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        going_on = self._scene.elapsed_steps > 0
        wait = self._wait * going_on
        obs, reward, ended, _, info = self.env.step(action * (wait == 0)[:, None])
        claimed = info.get("success", torch.zeros_like(going_on))
        confirmed, ends_at_success = (wait == 1) & self._scene.lasting_success(info), self.rules.ends_at_success
        self._grasped = (self._grasped & going_on) | self._scene.latest.grasping
        self._succeeded = (self._succeeded & going_on) | confirmed
        self._wait = torch.where(wait > 0, wait - 1, CONFIRM_STEPS * (claimed & ~self._succeeded))
        terminated = ((wait == 1) | (ended & ~claimed)) & ends_at_success
        # The time limit waits for the check, unless all episodes must end together.
        truncated = ~terminated & (info["elapsed_steps"] >= self.rules.steps) & ~((self._wait > 0) & ends_at_success)
        info = info | self._terms() | {"success": self._succeeded, "grasped": self._grasped}
        return obs, reward + self._success_bonus * (confirmed & terminated), terminated, truncated, info

    def _terms(self) -> dict[str, torch.Tensor]:
        return {f"reward/{name}": term for name, term in self._scene.reward_terms().items()}


def _affordable_envs(config: Config) -> int:
    """As many of --num-envs as fit in half of the free memory, with their share of a rollout."""
    wanted, workers = config.ppo.num_envs, config.workers.num_workers
    room = psutil.virtual_memory().available / 2 / ranks.on_this_machine() - _WORKER_BYTES * (
        usable_cores() if workers is None else workers
    )
    each = _SCENE_BYTES + 2 * config.ppo.num_steps * 6 * config.task.image_size**2
    count = min(wanted, *ranks.gather(max(int(room / each), 2)))
    if count < wanted:
        notice(f"Simulating on the CPU, where memory allows {count} of the {wanted} envs.")
    return count
