"""The training loop: a teacher if one must be trained, imitation of it, and then PPO on the cameras."""

import functools
from pathlib import Path
from typing import Any

from common import ranks
from common.checkpoint import load_weights
from common.config import Launch
from common.errors import notice
from common.evaluation import run_episodes
from common.logs.metrics import EpisodeWindow, Metrics
from common.parallel.hardware import require_memory
from common.ppo import PPO
from common.rollout import Collector
from common.run import Run
from common.run.budget import stage_progress
from common.run.validation import ranking
from stack_cube.assets.arm_model import ArmModel
from stack_cube.assets.from_urdf import load_arm
from stack_cube.assets.kinematics import Kinematics
from stack_cube.config import EPISODE_STEPS, PROJECT, Config
from stack_cube.evaluation.episodes import report
from stack_cube.models.camera_policy import CameraPolicy
from stack_cube.models.expert import Expert
from stack_cube.models.state_teacher import StateTeacher, teacher_ppo
from stack_cube.policy import saved_arm
from stack_cube.sim.vulkan import require_vulkan
from stack_cube.task.episode_rules import EpisodeRules
from stack_cube.task.progress_reward import ProgressReward
from stack_cube.training.envs import TrainingEnvs, open_envs
from stack_cube.training.imitation import Imitation

_SUCCESS_PER_STEP = 0.002


def train(config: Config, launch: Launch | None = None) -> Path:
    """Train as `config` says, and return the run folder."""
    run = Run(PROJECT, config, launch)
    if config.warm_start.teacher != "none" and config.warm_start.imitation_share:
        require_memory(
            config.warm_start.replay_size * 6 * config.task.image_size**2, "the replay", "lower --replay-size"
        )
    arm = saved_arm(run.resumed) if run.resumed else load_arm(config.task.robot_urdf)
    require_vulkan()
    with open_envs(config, arm, run.device) as envs:
        trainer = StackTrainer(config, arm, envs, run)
        with run.recording(trainer):
            while run.active:
                run.record(*trainer.iterate(run.progress))
    return run.folder


class StackTrainer:
    def __init__(self, config: Config, arm: ArmModel, envs: TrainingEnvs, run: Run) -> None:
        self._config, self._arm, self._envs, self._run = config.warm_start, arm, envs, run
        self._simulation, self._validation = config.simulation, config.validation
        self._model = CameraPolicy(config).to(run.device)
        self._window = EpisodeWindow(config.run.running_stat_len)
        self._collector: Collector | None = None
        if start := run.resumed or run.warm_start:
            load_weights(self._model, start.policy["model"])
        ppo = PPO(self._model, config.ppo)
        self._stages: dict[str, PPO | Imitation] = {}
        self._ends = {"teacher": 0.0, "ppo": 1.0}
        """Of each stage, as a share of the budget."""
        if self._config.teacher == "scripted":
            self._model.teacher = Expert(Kinematics(arm, run.device), config.task.control_mode)
        elif self._config.teacher == "ppo":
            teacher = StateTeacher(config).to(run.device)
            self._stages["teacher"], self._model.teacher = PPO(teacher, teacher_ppo(config)), teacher.label
            self._ends["teacher"] = self._config.teacher_share
        if self._config.teacher != "none" and self._config.imitation_share:
            self._stages["imitation"] = Imitation(self._model, ppo, config)
            self._ends["imitation"] = self._ends["teacher"] + self._config.imitation_share * (1 - self._ends["teacher"])
        self._stages["ppo"] = ppo
        self._stage, self._began, self._iterations = next(iter(self._stages)), 0.0, 0
        if state := run.learner_state:
            self._stage, self._began, self._iterations = state["stage"], state["began"], state["iterations"]
            self._stages[self._stage].optimizer.load_state_dict(state["optimizer"])
            self._window.load_state_dict(state["window"])
            if isinstance(trained := self._stages.get("teacher"), PPO):
                trained.model.load_state_dict(state["teacher"])

    def iterate(self, progress: float) -> tuple[int, Metrics]:
        # However slow the start was, each stage gets an iteration.
        if self._stage != "ppo" and self._iterations and progress >= self._ends[self._stage]:
            self._begin_next_stage(progress)
        if self._collector is None:
            steps, images = min(self._config.train_ep_len, EPISODE_STEPS), self._stage != "teacher"
            rebuilds = self._simulation.reconfiguration_freq or 0
            self._envs.training.call("configure", EpisodeRules(steps, images, self._simulation.partial_reset, rebuilds))
            env = ProgressReward(self._envs.training) if self._stage == "teacher" else self._envs.training
            self._collector = Collector(env, self._run.env_seed)
        schedule = stage_progress(progress, self._began, self._ends[self._stage])
        interval = self._validation.save_train_video_freq
        with self._envs.training.recording(
            self._video("training", bool(interval and self._run.iteration % interval == 0))
        ):
            rollout, metrics = self._stages[self._stage].iterate(self._collector, schedule)
        self._iterations += 1
        self._window.add({name: values for name, values in rollout.episodes.items() if not name.startswith("reward/")})
        terms = {name: values.mean().item() for name, values in rollout.info.items() if name.startswith("reward/")}
        return rollout.size, metrics | terms | self._window.means() | {"stage": list(self._stages).index(self._stage)}

    def validate(self, episodes: int, seed: int) -> Metrics:
        # Training envs that it borrows begin new episodes afterwards.
        if self._envs.validation is self._envs.training:
            self._collector = None
        env, settings = self._envs.validation, self._validation
        rebuilds = settings.eval_reconfiguration_freq or 0
        env.call("configure", EpisodeRules(settings.num_eval_steps, True, settings.eval_partial_reset, rebuilds))
        act = functools.partial(self._model.act, deterministic=True)
        with env.recording(self._video("validation", settings.capture_video)):
            figures = report(run_episodes(env, act, episodes, seed)).scalars()
        return figures | ranking(figures["success_rate"], figures["mean_steps"], episodes, _SUCCESS_PER_STEP)

    def policy_state(self) -> dict[str, Any]:
        return {"model": self._model.state_dict(), "arm": self._arm.files}

    def training_state(self) -> dict[str, Any]:
        teacher = self._stages.get("teacher")
        return {
            "stage": self._stage,
            "began": self._began,
            "iterations": self._iterations,
            "optimizer": self._stages[self._stage].optimizer.state_dict(),
            "window": self._window.state_dict(),
            "teacher": teacher.model.state_dict() if isinstance(teacher, PPO) else None,
        }

    def _video(self, kind: str, wanted: bool) -> Path | None:
        return (
            self._run.folder / "videos" / f"{kind}_{self._run.global_step:010d}.mp4"
            if wanted and ranks.is_main_process()
            else None
        )

    def _begin_next_stage(self, progress: float) -> None:
        names, finished = list(self._stages), self._stages[self._stage]
        if isinstance(finished, Imitation):
            self._run.keep("warm_start")
            finished.clear_replay()
        else:
            self._collector = None
            self._window.clear()
        self._stage, self._began, self._iterations = names[names.index(self._stage) + 1], progress, 0
        notice(f"On to {'PPO on the cameras' if self._stage == 'ppo' else self._stage}.")
