"""The envs that training steps: one batch on ManiSkill's GPU backend, or lean scenes in worker processes."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple, cast

import gymnasium
import psutil
import torch

from common.envs.base import VecEnv
from common.envs.maniskill import ManiSkillEnv
from common.envs.parallel import spread
from common.errors import notice
from common.hardware import usable_cores
from stack_cube import ENV_ID, EPISODE_STEPS
from stack_cube.config import Config
from stack_cube.lean import LeanEnvs
from stack_cube.robot.model import ArmModel

_VALIDATION_ENVS = 8
# Measured, and rounded up.
_WORKER_BYTES, _SCENE_BYTES = 750e6, 5e6


class TrainingEnvs(NamedTuple):
    """Both have `configure(episode_steps, pictures)`. On a CPU they are the same envs."""

    training: VecEnv
    validation: VecEnv


@contextlib.contextmanager
def open_envs(config: Config, arm: ArmModel, device: torch.device) -> Iterator[TrainingEnvs]:
    # Success ends the episode, so it is paid as if it lasted for ever; else hovering just short would earn more.
    gamma = config.ppo.gamma
    bonus = 0.0 if config.ppo.bootstrap_terminal else gamma / max(1 - gamma, 1 / EPISODE_STEPS)
    lean = functools.partial(LeanEnvs, config.task, arm, bonus)
    if config.simulation.gpu_sim and device.type == "cuda":
        # A batch on the GPU cannot hold single envs still for a second, so validation stays on the CPU.
        with (
            spread(lean, _VALIDATION_ENVS, config.workers.num_workers or usable_cores()) as validation,
            BatchedEnvs(config, arm, bonus) as training,
        ):
            yield TrainingEnvs(training, validation)
    else:
        with spread(lean, _affordable_envs(config), config.workers.num_workers) as env:
            yield TrainingEnvs(env, env)


class BatchedEnvs(ManiSkillEnv):
    """All envs in one ManiSkill env. An episode ends at its first success, with no wait for the tower to stand."""

    def __init__(self, config: Config, arm: ArmModel, success_bonus: float) -> None:
        settings: dict[str, Any] = config.task.flat() | {"robot_urdf": arm, "num_envs": config.ppo.num_envs}
        self._episodes = _TrainingEpisodes(gymnasium.make(ENV_ID, obs_mode="rgb+state", **settings), success_bonus)
        super().__init__(self._episodes, info_keys=self._episodes.info_keys)

    def configure(self, episode_steps: int, pictures: bool) -> None:
        self._episodes.limit = episode_steps
        self.env.unwrapped._obs_mode = "rgb+state" if pictures else "state_dict"


class _TrainingEpisodes(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env, success_bonus: float) -> None:
        super().__init__(env)
        self._task = cast(Any, env.unwrapped)
        self.limit, self._success_bonus = EPISODE_STEPS, success_bonus
        self.info_keys = ("success", "grasped", *self._terms())
        self._grasped = torch.zeros(self._task.num_envs, dtype=torch.bool, device=self._task.device)

    def step(self, action: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        obs, reward, terminated, _, info = self.env.step(action)
        self._grasped = (self._grasped & (info["elapsed_steps"] > 1)) | info["grasping"]
        truncated = ~terminated & (info["elapsed_steps"] >= self.limit)
        info = info | self._terms() | {"grasped": self._grasped}
        return obs, reward + self._success_bonus * info["success"], terminated, truncated, info

    def _terms(self) -> dict[str, torch.Tensor]:
        return {f"reward/{name}": term for name, term in self._task.reward_terms().items()}


def _affordable_envs(config: Config) -> int:
    """As many of --num-envs as fit in half of the free memory, with their share of a rollout."""
    wanted, workers = config.ppo.num_envs, config.workers.num_workers
    room = psutil.virtual_memory().available / 2 - _WORKER_BYTES * (usable_cores() if workers is None else workers)
    each = _SCENE_BYTES + 2 * config.ppo.num_steps * 6 * config.task.image_size**2
    count = min(wanted, max(int(room / each), 2))
    if count < wanted:
        notice(f"Simulating on the CPU, where memory allows {count} of the {wanted} envs.")
    return count
