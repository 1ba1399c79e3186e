"""The training loop: a teacher if one must be trained, imitation of it, and then PPO."""

import functools
import math
from pathlib import Path
from typing import Any

from torch import Tensor

from common import ranks
from common.config import Launch
from common.envs.base import select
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
from stack_cube.assets.object_files import load_objects
from stack_cube.assets.object_model import ObjectModel
from stack_cube.config import EPISODE_STEPS, PROJECT, Config, ControlMode
from stack_cube.evaluation.episodes import report
from stack_cube.models.state_teacher import StateTeacher, teacher_ppo
from stack_cube.policy import saved_arm, saved_objects
from stack_cube.sim.vulkan import require_vulkan
from stack_cube.task.base import env_kwargs
from stack_cube.task.episode_rules import EpisodeRules
from stack_cube.training.conditions import Conditions, IdealConditions
from stack_cube.training.envs import TrainingEnvs, open_envs
from stack_cube.training.imitation import Imitation
from stack_cube.training.rig_conditions import RigConditions, new_rig_policy
from stack_cube.vector.cpu_vec_env import REAL_START, TaskTraits

_EXPERT_TRIALS = 8


def train(config: Config, launch: Launch | None = None) -> Path:
    """Train as `config` says, and return the run folder."""
    run = Run(PROJECT, config, launch)
    arm = saved_arm(run.resumed) if run.resumed else load_arm(config.task.robot_urdf)
    has_replay = config.warm_start.teacher != "none" and config.warm_start.imitation_share
    if config.real_arm.rig is None and (config.network.act_on_estimate or has_replay):
        require_memory(
            config.warm_start.replay_size * 6 * config.task.image_size**2, "the replay", "lower --replay-size"
        )
    sources = {"object": config.task.object, "target": config.task.target}
    objects = saved_objects(run.resumed) if run.resumed else load_objects(**sources)
    kwargs = env_kwargs(config.task, objects) | {"robot_urdf": arm}
    on_rig = new_rig_policy(config, run, arm, objects) if config.real_arm.rig is not None else None
    require_vulkan()
    with open_envs(config, kwargs, run.device, on_rig) as envs:
        if on_rig is None:
            conditions: Conditions = IdealConditions(config, envs.validation.call("traits")[0].cameras, run.device)
        else:
            conditions = RigConditions(config, run, on_rig, envs.training)
        return StackTrainer(config, arm, objects, envs, run, conditions).train()


class StackTrainer(Trainer):
    saved_attributes = ("stage", "began", "iterations")

    def __init__(
        self,
        config: Config,
        arm: ArmModel,
        objects: dict[str, ObjectModel],
        envs: TrainingEnvs,
        run: Run,
        conditions: Conditions,
    ) -> None:
        self._config, self._simulation, self._validation = config.warm_start, config.simulation, config.validation
        traits: TaskTraits = envs.validation.call("traits")[0]
        self._envs, self._traits, self._conditions, self._model = envs, traits, conditions, conditions.network
        assets = {"arm": arm.files} | {role: vars(model) for role, model in objects.items()}
        super().__init__(run, conditions.networks, assets | conditions.assets)
        if self._config.near_goal_share and not traits.start_states:
            notice("This task has no start states, so --near-goal-share has no effect.")
        if self._config.progress_reward and traits.shaping is None:
            notice("This task has no reward shaping, so --progress-reward has no effect.")
        self._collector: Collector | None = None
        # A policy that sees no images can learn by PPO as quickly as such a teacher would.
        has_state_teacher = self._config.teacher == "ppo" and conditions.sees_images
        self._teacher = StateTeacher(config).to(run.device) if has_state_teacher else None
        ppo = PPO(self._model, config.ppo)
        self._stages: dict[str, PPO | Imitation] = {}
        self._ends = {"teacher": 0.0, "ppo": 1.0}
        """The end of each stage, as a share of the budget."""
        if self._config.teacher == "scripted":
            self._require_working_expert(Kinematics(arm), config.task.control_mode)
            self._model.teacher = traits.expert(Kinematics(arm, run.device), config.task.control_mode)
        elif self._teacher is not None:
            self._stages["teacher"] = PPO(self._teacher, teacher_ppo(config))
            self._model.teacher = functools.partial(self._teacher.act, deterministic=True)
            self._ends["teacher"] = self._config.teacher_share
        if self._model.teacher is not None and self._config.imitation_share:
            self._stages["imitation"] = Imitation(self._model, ppo, config)
            self._ends["imitation"] = self._ends["teacher"] + self._config.imitation_share * (1 - self._ends["teacher"])
        if not conditions.learns_motion:
            self._ends["imitation"] = math.inf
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
        if estimation := self._conditions.estimation:
            metrics |= estimation.learn(rollout.size, progress)
        self.iterations += 1
        self._record_episodes(rollout.episodes)
        terms = {name: values.mean().item() for name, values in rollout.info.items() if name.startswith("reward/")}
        return rollout.size, metrics | terms | {"stage": list(self._stages).index(self.stage)}

    def evaluate(self, episodes: int, seed: int) -> Metrics:
        settings = self._validation
        rules = settings.num_eval_steps, True, settings.eval_partial_reset, settings.eval_reconfiguration_freq or 0
        episode_rules, act = self._conditions.for_validation(EpisodeRules(*rules))
        self._envs.validation.call("configure", episode_rules)
        with self._envs.validation.recording(self._video("validation", settings.capture_video)):
            return report(run_episodes(self._envs.validation, act, episodes, seed)).scalars()

    def stateful(self) -> dict[str, Any]:
        estimation = self._conditions.estimation and self._conditions.estimation.optimizer
        optimizer = self._stages[self.stage].optimizer if self._conditions.learns_motion else None
        return {"optimizer": optimizer, "teacher": self._teacher, "estimation": estimation}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state | {"began": state["began"] * self.run.budget_ratio})

    def _require_working_expert(self, kinematics: Kinematics, mode: ControlMode) -> None:
        cure = "add --teacher ppo to learn from the reward, or give the task an `expert` that can do it"
        if self._traits.expert is None:
            raise UserError(f"this task has no expert to imitate; {cure}")
        envs, expert = self._conditions.for_expert(self._envs.validation), self._traits.expert(kinematics, mode)
        envs.call("configure", EpisodeRules(images=False))
        trials = (run_episodes(envs, expert, envs.num_envs, seed) for seed in range(0, _EXPERT_TRIALS, envs.num_envs))
        if not any(outcomes["success"].any() for outcomes in trials):
            raise UserError(f"the scripted expert fails at this task in all of {_EXPERT_TRIALS} attempts; {cure}")

    def _start_collecting(self) -> Collector:
        config, simulation, on_cameras = self._config, self._simulation, self.stage != "teacher"
        steps, rebuilds = min(config.train_ep_len, EPISODE_STEPS), simulation.reconfiguration_freq or 0
        share, shaping = config.near_goal_share if self._traits.start_states else 0.0, self._traits.shaping
        env, images = self._conditions.for_expert(self._envs.training), on_cameras and self._conditions.sees_images
        env.call("configure", EpisodeRules(steps, images, simulation.partial_reset, rebuilds, share))
        shaped = shaping(env) if shaping is not None and (config.progress_reward or not on_cameras) else None
        return Collector(self._conditions.for_learning(shaped or env, shaped is not None), self.run.env_seed)

    def _record_episodes(self, episodes: dict[str, Tensor]) -> None:
        """Only episodes from the real start count in the logged figures. The others get their own success rates."""
        outcomes = {name: values for name, values in episodes.items() if not name.startswith("reward/")}
        if (starts := outcomes.pop("start", None)) is not None:
            kinds = enumerate(self._traits.start_states, 1)
            constructed = {f"success_from_{name}": outcomes["success"][starts == kind] for kind, name in kinds}
            outcomes = select(outcomes, starts == REAL_START) | constructed
        self.window.add(outcomes)

    def _video(self, kind: str, wanted: bool) -> Path | None:
        path = self.run.folder / "videos" / f"{kind}_{self.run.global_step:010d}.mp4"
        return path if wanted and ranks.is_main_process() else None

    def _begin_next_stage(self, progress: float) -> None:
        names, finished = list(self._stages), self._stages[self.stage]
        if isinstance(finished, Imitation):
            self.run.keep("warm_start")
            finished.learner.replay.clear()
        else:
            self._collector = None
            self.window.clear()
        self.stage, self.began, self.iterations = names[names.index(self.stage) + 1], progress, 0
        notice(f"On to {'PPO' if self.stage == 'ppo' else self.stage}.")
