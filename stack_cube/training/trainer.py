"""The training loop: a teacher if one must be trained, imitation of it, and then PPO on the cameras."""

import functools
from pathlib import Path
from typing import Any

from torch import Tensor

from common import ranks
from common.config import Launch
from common.envs.base import MappedObservations, VecEnv, select
from common.errors import UserError, notice
from common.evaluation import run_episodes
from common.logs.metrics import Metrics
from common.parallel.hardware import require_memory
from common.ppo import PPO
from common.rollout import Collector
from common.run import Run
from common.run.budget import stage_progress
from common.run.trainer import Trainer
from stack_cube.assets.arm_model import ArmModel
from stack_cube.assets.from_urdf import load_arm
from stack_cube.assets.kinematics import Kinematics
from stack_cube.config import ENV_ID, EPISODE_STEPS, PROJECT, Config
from stack_cube.evaluation.episodes import report
from stack_cube.models.estimating_policy import EstimatingPolicy, make_policy
from stack_cube.models.expert import Expert
from stack_cube.models.state_teacher import StateTeacher, teacher_ppo
from stack_cube.policy import saved_arm
from stack_cube.sim.vulkan import require_vulkan
from stack_cube.task.episode_rules import EpisodeRules
from stack_cube.task.progress_reward import ProgressReward
from stack_cube.task.rig import Rig, load_rig
from stack_cube.training.envs import TrainingEnvs, open_envs
from stack_cube.training.estimation import Estimation
from stack_cube.training.imitation import Imitation
from stack_cube.training.start_states import NEAR_GOAL, REAL
from stack_cube.variants import TaskTraits


def train(config: Config, launch: Launch | None = None) -> Path:
    """Train as `config` says, and return the run folder."""
    run = Run(PROJECT, config, launch)
    if config.real_arm.rig is not None:
        return _train_for_rig(config, config.real_arm.rig, run)
    if config.network.act_on_estimate or (config.warm_start.teacher != "none" and config.warm_start.imitation_share):
        require_memory(
            config.warm_start.replay_size * 6 * config.task.image_size**2, "the replay", "lower --replay-size"
        )
    arm = saved_arm(run.resumed) if run.resumed else load_arm(config.task.robot_urdf)
    require_vulkan()
    with open_envs(config, arm, run.device) as envs:
        return StackTrainer(config, arm, envs, run).train()


def _train_for_rig(config: Config, source: str, run: Run) -> Path:
    if config.task.image_size % 8:
        raise UserError(f"--image-size is {config.task.image_size}; with --rig it must be a multiple of 8")
    rig = Rig.model_validate(run.resumed.policy["rig"]) if run.resumed else load_rig(source)
    arm = saved_arm(run.resumed) if run.resumed else load_arm(config.task.robot_urdf)
    from stack_cube.training.rig_trainer import RigTrainer  # It loads the simulator.

    return RigTrainer(config, rig, arm, run).train()


class StackTrainer(Trainer):
    saved_attributes = ("stage", "began", "iterations")

    def __init__(self, config: Config, arm: ArmModel, envs: TrainingEnvs, run: Run) -> None:
        self._config, self._simulation, self._validation = config.warm_start, config.simulation, config.validation
        traits: TaskTraits = envs.validation.call("traits")[0]
        self._envs, self._model, self._stacks = envs, make_policy(config, traits.cameras), not traits.has_own_rules
        cameras = {} if config.simulation.chosen_id == ENV_ID else {"cameras": traits.cameras}
        super().__init__(run, {"model": self._model}, {"arm": arm.files} | cameras)
        if traits.has_own_rules and traits.expert is None and self._config.teacher == "scripted":
            notice("This task has no `expert`, so the policy imitates stacking. Give it one, or use --teacher ppo.")
        if traits.has_own_rules and (self._config.near_goal_share or self._config.progress_reward):
            notice("--near-goal-share and --progress-reward serve stacking alone, so this task goes without them.")
        self._collector: Collector | None = None
        self._teacher = StateTeacher(config).to(run.device) if self._config.teacher == "ppo" else None
        self._estimation = Estimation(self._model, config) if isinstance(self._model, EstimatingPolicy) else None
        ppo = PPO(self._model, config.ppo)
        self._stages: dict[str, PPO | Imitation] = {}
        self._ends = {"teacher": 0.0, "ppo": 1.0}
        """The end of each stage, as a share of the budget."""
        if self._config.teacher == "scripted":
            self._model.teacher = (traits.expert or Expert)(Kinematics(arm, run.device), config.task.control_mode)
        elif self._teacher is not None:
            self._stages["teacher"], self._model.teacher = PPO(self._teacher, teacher_ppo(config)), self._teacher.label
            self._ends["teacher"] = self._config.teacher_share
        if self._config.teacher != "none" and self._config.imitation_share:
            self._stages["imitation"] = Imitation(self._model, ppo, config)
            self._ends["imitation"] = self._ends["teacher"] + self._config.imitation_share * (1 - self._ends["teacher"])
        self._stages["ppo"] = ppo
        self.stage, self.began, self.iterations = next(iter(self._stages)), 0.0, 0

    def iterate(self, progress: float) -> tuple[int, Metrics]:
        # However slow the start was, each stage gets an iteration.
        if self.stage != "ppo" and self.iterations and progress >= self._ends[self.stage]:
            self._begin_next_stage(progress)
        if self._collector is None:
            self._collector = self._start_collecting()
        schedule = stage_progress(progress, self.began, self._ends[self.stage])
        interval = self._validation.save_train_video_freq
        with self._envs.training.recording(
            self._video("training", bool(interval and self.run.iteration % interval == 0))
        ):
            rollout, metrics = self._stages[self.stage].iterate(self._collector, schedule)
        if self._estimation is not None:
            metrics |= self._estimation.learn(rollout.size, schedule)
        self.iterations += 1
        self._record_episodes(rollout.episodes)
        terms = {name: values.mean().item() for name, values in rollout.info.items() if name.startswith("reward/")}
        return rollout.size, metrics | terms | {"stage": list(self._stages).index(self.stage)}

    def evaluate(self, episodes: int, seed: int) -> Metrics:
        with self._envs.validation.recording(self._video("validation", self._validation.capture_video)):
            act = functools.partial(self._model.act, deterministic=True)
            return report(run_episodes(self._envs.validation, act, episodes, seed)).scalars()

    def stateful(self) -> dict[str, Any]:
        estimation = {"estimation": self._estimation.optimizer} if self._estimation else {}
        return {"optimizer": self._stages[self.stage].optimizer, "teacher": self._teacher} | estimation

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state | {"began": state["began"] * self.run.budget_ratio})

    def _start_collecting(self) -> Collector:
        config, simulation, on_cameras = self._config, self._simulation, self.stage != "teacher"
        steps, rebuilds = min(config.train_ep_len, EPISODE_STEPS), simulation.reconfiguration_freq or 0
        rules = EpisodeRules(
            steps, on_cameras, simulation.partial_reset, rebuilds, self._stacks * config.near_goal_share
        )
        self._envs.training.call("configure", rules)
        shaped = self._stacks and (config.progress_reward or not on_cameras)
        env: VecEnv = ProgressReward(self._envs.training) if shaped else self._envs.training
        if self._estimation is not None:
            env = MappedObservations(env, self._estimation.observe)
        return Collector(env, self.run.env_seed)

    def _record_episodes(self, episodes: dict[str, Tensor]) -> None:
        """Only episodes from the real start count in the logged figures. The others get their own success rates."""
        outcomes = {name: values for name, values in episodes.items() if not name.startswith("reward/")}
        if (starts := outcomes.pop("start", None)) is not None:
            constructed = {
                f"success_from_{name}": outcomes["success"][starts == kind] for kind, name in NEAR_GOAL.items()
            }
            outcomes = select(outcomes, starts == REAL) | constructed
        self.window.add(outcomes)

    def _video(self, kind: str, wanted: bool) -> Path | None:
        return (
            self.run.folder / "videos" / f"{kind}_{self.run.global_step:010d}.mp4"
            if wanted and ranks.is_main_process()
            else None
        )

    def _begin_next_stage(self, progress: float) -> None:
        names, finished = list(self._stages), self._stages[self.stage]
        if isinstance(finished, Imitation):
            self.run.keep("warm_start")
            finished.clear_replay()
        else:
            self._collector = None
            self.window.clear()
        self.stage, self.began, self.iterations = names[names.index(self.stage) + 1], progress, 0
        notice(f"On to {'PPO on the cameras' if self.stage == 'ppo' else self.stage}.")
