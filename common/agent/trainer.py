"""Driving a learner: in memory, or in a run folder."""

import contextlib
import dataclasses
from pathlib import Path
from typing import Any

from common.agent.config import DEFAULTS, PROJECT, Config
from common.agent.learner import Learner
from common.config import Launch
from common.errors import UserError
from common.logs.console import Progress
from common.logs.metrics import EpisodeWindow, Metrics
from common.parallel.hardware import configure_hardware
from common.run import Run
from common.run.budget import stage_progress
from common.run.folder import last_checkpoint
from common.run.trainer import Trainer


class AgentTrainer(Trainer):
    """The schedules run from step `first_step` of the run, where the present `learn` call began, to its end."""

    def __init__(self, run: Run, learner: Learner, first_step: int = 0) -> None:
        self._learner, self._first_step = learner, first_step
        if run.warm_start is not None:
            learner.require_match(run.warm_start)
        if run.resumed is not None and (not learner.steps or run.resumed.policy["steps"] > learner.steps):
            learner.load(run.resumed)
        elif run.resumed is not None:
            # The agent is at least as far as the folder, so its own weights are the ones to carry on from.
            run.resumed = dataclasses.replace(run.resumed, policy=learner.policy_state())
        super().__init__(run, {"model": learner.model})

    def iterate(self, progress: float) -> tuple[int, Metrics]:
        if self._first_step:
            progress = stage_progress(self.run.global_step, self._first_step, self.run.config.run.total_timesteps)
        steps, episodes, metrics = self._learner.iterate(progress)
        self.window.add(episodes)
        return steps, metrics

    def evaluate(self, episodes: int, seed: int) -> Metrics:
        return self._learner.evaluate(episodes, seed).scalars()

    def score(self, figures: Metrics) -> float:
        return figures["mean_return"]

    def stateful(self) -> dict[str, Any]:
        return {}

    def policy_state(self) -> dict[str, Any]:
        return self._learner.policy_state()

    def training_state(self) -> dict[str, Any]:
        return super().training_state() | self._learner.training_state() | {"first_step": self._first_step}


def train(config: Config, launch: Launch) -> Path:
    """What `python -m common.train` does."""
    run = Run(PROJECT, config, launch)
    with contextlib.closing(Learner(config)) as learner:
        first_step = run.learner_state["first_step"] if run.learner_state and config.run.minutes is None else 0
        return AgentTrainer(run, learner, first_step).train()


def learn_in_memory(learner: Learner, steps: int) -> None:
    configure_hardware(learner.config.run)
    first_step, window = learner.steps, EpisodeWindow(learner.config.run.running_stat_len)
    with contextlib.closing(Progress("learning")) as progress:
        while (done := learner.steps - first_step) < steps:
            returns = f"return {window.means()['episode/return']:.4g}, " if len(window) else ""
            progress.show(done / steps, f"{returns}{done:,} steps")
            window.add(learner.iterate(done / steps)[1])


def learn_in_folder(learner: Learner, steps: int, folder: Path) -> None:
    resume, first_step, done = (folder / "config.json").is_file(), 0, 0
    if resume and (last := last_checkpoint(folder, PROJECT)) and last.training:
        _require_same_settings(last.settings(DEFAULTS), learner.config, folder)
        done = last.run["global_step"]
        first_step = done if last.run["finished"] else last.training["learner"]["first_step"]
    total = max(first_step + steps, done + 1, learner.config.ppo.batch_size)
    learner.open_env()
    run = Run(PROJECT, learner.config.replace(run_dir=folder, total_timesteps=total), Launch(resume))
    AgentTrainer(run, learner, first_step).train()


def _require_same_settings(saved: Config, own: Config, folder: Path) -> None:
    theirs, ours = (vars(config.ppo) | vars(config.agent) | {"seed": config.run.seed} for config in (saved, own))
    for name, value in theirs.items():
        if value != ours[name] and not (name == "env_id" and None in (value, ours[name])):
            raise UserError(f"{folder} holds a run with {name}={value!r}, not {ours[name]!r}; choose another run_dir")
