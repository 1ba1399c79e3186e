"""The training loop: a warm start by imitation, and then PPO."""

import functools
from pathlib import Path
from typing import Any

from common.budget import stage_progress
from common.checkpoint import load_weights
from common.config import Launch
from common.envs.base import VecEnv
from common.envs.parallel import spread
from common.errors import notice
from common.evaluation import run_episodes
from common.metrics import EpisodeWindow, Metrics
from common.ppo import PPO
from common.rollout import Collector
from common.run import Run, ranking
from stack_cube import EPISODE_STEPS
from stack_cube.config import PROJECT, Config
from stack_cube.episodes import report
from stack_cube.expert import Expert
from stack_cube.imitation import Imitation
from stack_cube.lean import LeanEnvs
from stack_cube.models import CameraPolicy
from stack_cube.policy import saved_arm
from stack_cube.robot.from_urdf import load_arm
from stack_cube.robot.kinematics import Kinematics
from stack_cube.robot.model import ArmModel
from stack_cube.vulkan import require_vulkan

_SUCCESS_PER_STEP = 0.002


def train(config: Config, launch: Launch | None = None) -> Path:
    """Train as `config` says, and return the run folder."""
    run = Run(PROJECT, config, launch)
    require_vulkan()
    arm = saved_arm(run.resumed) if run.resumed else load_arm(config.task.robot_urdf)
    # Success ends the episode, so it is paid as if it lasted for ever; else hovering just short would earn more.
    gamma = config.ppo.gamma
    bonus = 0.0 if config.ppo.bootstrap_terminal else gamma / max(1 - gamma, 1 / EPISODE_STEPS)
    build = functools.partial(LeanEnvs, config.task, arm, bonus)
    with spread(build, config.ppo.num_envs, config.workers.num_workers) as env:
        trainer = StackTrainer(config, arm, env, run)
        with run.recording(trainer):
            while run.active:
                run.record(*trainer.iterate(run.progress))
    return run.folder


class StackTrainer:
    def __init__(self, config: Config, arm: ArmModel, env: VecEnv, run: Run) -> None:
        self._config, self._arm, self._env, self._run = config.warm_start, arm, env, run
        self._model = CameraPolicy(config).to(run.device)
        self._ppo = PPO(self._model, config.ppo)
        self._window = EpisodeWindow(config.run.running_stat_len)
        self._collector: Collector | None = None
        self._imitation: Imitation | None = None
        self._ppo_began = 0.0
        if start := run.resumed or run.warm_start:
            load_weights(self._model, start.policy["model"])
        state = run.learner_state
        if self._config.teacher == "scripted":
            self._model.teacher = Expert(Kinematics(arm, run.device), config.task.control_mode)
            if state["imitation"] if state else self._config.imitation_share:
                self._imitation = Imitation(self._model, self._ppo, config)
        if state:
            self._ppo.optimizer.load_state_dict(state["optimizer"])
            self._window.load_state_dict(state["window"])
            self._ppo_began = state["ppo_began"]
            if self._imitation is not None:
                self._imitation.optimizer.load_state_dict(state["imitation"])

    def iterate(self, progress: float) -> tuple[int, Metrics]:
        if self._collector is None:
            self._env.call("limit_episodes", min(self._config.train_ep_len, EPISODE_STEPS))
            self._collector = Collector(self._env, self._run.env_seed)
        # However slow the start was, imitation gets its first iteration.
        if self._imitation is not None and progress >= self._config.imitation_share and self._run.iteration:
            notice("The warm start is over; on to PPO.")
            self._imitation, self._ppo_began = None, progress
        if self._imitation is not None:
            stage = stage_progress(progress, 0.0, self._config.imitation_share)
            rollout, metrics = self._imitation.iterate(self._collector, stage)
        else:
            rollout, metrics = self._ppo.iterate(self._collector, stage_progress(progress, self._ppo_began, 1.0))
        self._window.add({name: values for name, values in rollout.episodes.items() if not name.startswith("reward/")})
        terms = {name: values.mean().item() for name, values in rollout.info.items() if name.startswith("reward/")}
        return rollout.size, metrics | terms | self._window.means()

    def validate(self, episodes: int, seed: int) -> Metrics:
        # It borrows the training envs, which begin new episodes afterwards.
        self._collector = None
        self._env.call("limit_episodes", EPISODE_STEPS)
        act = functools.partial(self._model.act, deterministic=True)
        figures = report(run_episodes(self._env, act, episodes, seed)).scalars()
        return figures | ranking(figures["success_rate"], figures["mean_steps"], episodes, _SUCCESS_PER_STEP)

    def policy_state(self) -> dict[str, Any]:
        return {"model": self._model.state_dict(), "arm": self._arm.files}

    def training_state(self) -> dict[str, Any]:
        return {
            "optimizer": self._ppo.optimizer.state_dict(),
            "imitation": self._imitation and self._imitation.optimizer.state_dict(),
            "window": self._window.state_dict(),
            "ppo_began": self._ppo_began,
        }
