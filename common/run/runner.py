"""A training run: when it validates, logs, saves and stops."""

import collections
import contextlib
import math
import os
import shlex
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol

from common import ranks
from common.checkpoint import Checkpoint, load_checkpoint
from common.cli.settings import flag
from common.config import Launch, TrainConfig
from common.errors import UserError, notice
from common.logs.console import Progress, training_status
from common.logs.metrics import Metrics, prefixed
from common.logs.run_log import RunLog
from common.parallel.hardware import configure_hardware, memory_in_use_mb, return_freed_memory
from common.run import folder as run_folder
from common.run.budget import Budget
from common.run.heartbeat import heartbeat
from common.run.seeds import Stream, derive_seed, restore_torch_random_state, seed_everything, torch_random_state
from common.run.signals import catch_stop_signals, reporting_full_disk
from common.run.validation import Peak, validate_within

_SAVE_INTERVAL_S = 45.0
_PLOT_INTERVAL_S = 300.0
_COUNTERS = ("round", "stage", "objects")
"""Metrics of which a log row has the last value, and not the mean."""
_HARDLY_TRAINED = 0.01
"""The share of --total-timesteps below which a run on a time budget says that it was too short."""


class Learner(Protocol):
    """What a run needs of the thing that it records."""

    def validate(self, episodes: int, seed: int) -> Metrics:
        """Try the full task. The result has a `score`, of which more is better, and the env `steps` that it took."""

    def policy_state(self) -> dict[str, Any]:
        """See `Checkpoint.policy`."""

    def training_state(self) -> dict[str, Any]:
        """See `Checkpoint.training`."""


class Run:
    """Keeps a run's folder, budget and schedule. `Trainer` drives it, or else a loop of your own:

        with run.recording(learner):
            while run.active:
                run.record(*learner.iterate(run.progress))

    Nothing is written before `recording`, so a mistake in the input leaves no folder behind. Under torchrun every rank
    does the same, and all follow rank 0's clock.
    """

    def __init__(self, project: str, config: TrainConfig, launch: Launch | None = None) -> None:
        launch, settings = launch or Launch(), config.run
        self.project, self.config, self.device = project, config, configure_hardware(settings)
        self.resumed: Checkpoint | None = None
        self.warm_start: Checkpoint | None = None
        self._in_memory = launch.in_memory
        if launch.in_memory:
            self.folder = Path(os.devnull)
        elif launch.resume:
            self.folder = ranks.from_main_process(lambda: run_folder.stopped_folder_path(settings))
            self.resumed = run_folder.last_checkpoint(self.folder, project)
        else:
            self.folder = ranks.from_main_process(lambda: run_folder.new_folder_path(project, settings))
        if self.resumed is None and settings.checkpoint is not None:
            self.warm_start = load_checkpoint(settings.checkpoint, project)
        saved, self._training = self.resumed.run if self.resumed else {}, self._own_training_state()
        self.iteration: int = saved.get("iteration", 0)
        self._episodes: int = saved.get("episodes", 0)
        self._peak = Peak(self.folder, project, saved.get("best_score", -math.inf))
        self._command: str = saved.get("command", run_folder.command_line())
        self._text_bytes: int = saved.get("text_bytes", 0)
        steps, elapsed_s = saved.get("global_step", 0), saved.get("elapsed_s", 0.0)
        spent = launch.started, steps, elapsed_s, saved.get("finished", steps > 0)
        self._budget, self._interrupted = Budget(settings.total_timesteps, settings.minutes, *spent), False
        if self._budget.spent:
            raise UserError(f"{self.folder} has used its budget; add a larger --minutes or --total-timesteps")
        self._validations: int = min(saved.get("validations", 0), int(self.progress / settings.eval_share))
        self.budget_ratio = 1.0
        """Turns a share of the budget that a resumed run had before into a share of its present one."""
        if self.resumed and steps:
            before = self.resumed.config["run"]
            self.budget_ratio = self.progress / Budget(before["total_timesteps"], before["minutes"], *spent).progress
        seed_everything(self._rank_seed)

    @property
    def active(self) -> bool:
        """Whether there is budget left, and no signal has asked the run to stop."""
        return not (self._budget.spent or self._interrupted)

    @property
    def progress(self) -> float:
        """The share of the budget that is used, from 0 to 1."""
        return self._budget.progress

    @property
    def global_step(self) -> int:
        return self._budget.steps

    @property
    def validation_allowance_s(self) -> float:
        return math.inf if self.config.run.minutes is None else self._budget.validation_allowance

    @property
    def learner_state(self) -> dict[str, Any] | None:
        """The learner's `training_state`, if the run is resumed."""
        return self._training.get("learner")

    @property
    def env_seed(self) -> int:
        """A seed for the training envs, which does not repeat the first episodes when a run is resumed."""
        return derive_seed(Stream.TRAINING, self._rank_seed, self.iteration)

    @contextlib.contextmanager
    def recording(self, learner: Learner) -> Iterator[None]:
        """Open the folder and its logs. Within it, Ctrl-C and SIGTERM save the run and end it."""
        if self._in_memory:
            self._iteration_started = time.monotonic()
            with contextlib.closing(Progress("learning")) as self._console:
                yield
            return
        self._learner, folder = learner, shlex.quote(str(self.folder))
        resume = f"python -m {self.project}.train --resume {folder}"
        self._pending: dict[str, list[float]] = collections.defaultdict(list)
        self._log: RunLog | None = None
        with reporting_full_disk(resume), catch_stop_signals() as self._stop, contextlib.ExitStack() as stack:
            if ranks.is_main_process():
                stack.enter_context(run_folder.lock_folder(self.folder))
                run_folder.write_config(self.folder, self.project, self.config, self._command)
                self._peak.recover()
            if self.resumed:
                restore_torch_random_state(self._training["torch_random"])
            else:
                self._save([])
            if ranks.is_main_process():
                start = self._budget.steps, self._text_bytes, self.progress
                self._log = RunLog(self.folder, self.config, self.project, *start)
                stack.callback(self._log.close)
            notice(f"{'Resuming' if self.resumed else 'Training'} on the {self.device.type.upper()} in {self.folder}")
            if self.config.run.eval_at_start and not self.resumed:
                self._validate_untrained()
            self._iteration_started = self._last_save = time.monotonic()
            self._last_plot = -math.inf
            self._last_row = self._iteration_started, self._budget.steps
            stack.enter_context(heartbeat(lambda: time.monotonic() - self._iteration_started))
            yield
        if self._interrupted:
            notice(f"Stopped and saved. Carry on with: {resume}")
            raise KeyboardInterrupt
        if self.config.run.minutes and self.global_step < _HARDLY_TRAINED * self.config.run.total_timesteps:
            notice(f"The time allowed only {self.global_step:,} steps, so it has hardly trained; raise --minutes.")
        notice(f"Done. Evaluate with: python -m {self.project}.evaluate --checkpoint {folder}{self._module_flags()}")

    def _module_flags(self) -> str:
        """The flags that name a user's module. Opening a checkpoint imports none, so they must be given again."""
        texts = {name: value for name, value in self.config.flat().items() if isinstance(value, str) and ":" in value}
        own = {name: text for name, text in texts.items() if text.partition(":")[0] in sys.modules}
        return "".join(f" {flag(name)} {shlex.quote(text)}" for name, text in own.items())

    def record(self, steps: int, metrics: Metrics, keep: bool = True, episodes: int = 0) -> None:
        """End an iteration in which this rank took `steps` env steps: validate, log and save, as each falls due.

        Work that takes no env steps reports 0, and its metrics join the next row. Without `keep`, a periodic
        checkpoint that falls due is skipped. `episodes` is how many ended, on all ranks.
        """
        settings, budget = self.config.run, self._budget
        self.iteration += steps > 0
        self._episodes += episodes
        budget.advance(steps * ranks.count(), time.monotonic() - self._iteration_started)
        if self._in_memory:
            self._console.show(self.progress, training_status(metrics | {"global_step": budget.steps}))
            self._iteration_started = time.monotonic()
            return
        # A signal in the last iteration lets the run finish, since there would be nothing left to resume.
        self._interrupted = any(ranks.gather(self._stop.is_set())) and not budget.spent
        for key, value in metrics.items() if ranks.is_main_process() else ():
            self._pending[key].append(value)

        names, in_episodes = [], settings.interval_unit == "episodes"

        def every(interval: int, in_episodes: bool = in_episodes) -> bool:
            return self._episodes % interval < episodes if in_episodes else steps > 0 and self.iteration % interval == 0

        scheduled = every(settings.eval_freq, False) if settings.eval_freq else steps > 0 and self._share_has_passed()
        validation, has_regressed = (
            self._validate() if (scheduled or budget.spent) and not self._interrupted else ({}, False)
        )
        if keep and settings.save_model and (every(settings.save_interval) if settings.save_interval else validation):
            name = f"step_{budget.steps:010d}"
            if in_episodes:  # One can then fall due in every iteration, and a training state can take gigabytes.
                self.keep(name, resumable=False)
            else:
                names.append(name)
        overdue = ranks.gather(time.monotonic() - self._last_save + budget.iteration_s > _SAVE_INTERVAL_S)[0]
        saving = bool(names or validation) or overdue or not self.active
        if self._log is not None:
            self._write(self._log, validation, row_is_due=saving or every(settings.log_interval))
        if saving:
            self._save(names, has_regressed)
            plot_is_due = validation or not self.active or time.monotonic() - self._last_plot > _PLOT_INTERVAL_S
            if self._log is not None and plot_is_due:
                self._log.plot()
                self._last_plot = time.monotonic()
        self._iteration_started = time.monotonic()

    def keep(self, *names: str, resumable: bool = True) -> None:
        """Save the present policy as `checkpoints/NAME.pt`."""
        own = {"learner": self._learner.training_state(), "torch_random": torch_random_state()} if resumable else {}
        # Rank 0 has no use for a copy of its own.
        others = ranks.gather(None if ranks.is_main_process() else own)[1:]
        if ranks.is_main_process():
            counters = {
                "global_step": self._budget.steps,
                "iteration": self.iteration,
                "episodes": self._episodes,
                "elapsed_s": self._budget.elapsed_s,
                "best_score": self._peak.score,
                "validations": self._validations,
                "finished": self._budget.spent,
                "command": self._command,
                "text_bytes": self._text_bytes,
            }
            policy, training = self._learner.policy_state(), own | {"other_ranks": others} if resumable else None
            checkpoint = Checkpoint(self.project, self.config.to_dict(), policy, counters, training)
            checkpoint.save(*(self.folder / "checkpoints" / f"{name}.pt" for name in names))

    @property
    def _rank_seed(self) -> int:
        seed, rank = self.config.run.seed, ranks.rank()
        return derive_seed(Stream.TRAINING, seed, rank, 0, 0) if rank else seed

    def _own_training_state(self) -> dict[str, Any]:
        if self.resumed is None or self.resumed.training is None:
            return {}
        states = [self.resumed.training, *self.resumed.training.get("other_ranks", [])]
        if len(states) != ranks.count():
            raise UserError(
                f"{self.folder} was trained by {len(states)} processes, not {ranks.count()}; "
                "resume it with as many, or start a new run from it with --checkpoint"
            )
        return states[ranks.rank()]

    def _share_has_passed(self) -> bool:
        share = self.config.run.eval_share
        # The final validation stands in for one that would come just before it.
        return (self._validations + 1) * share <= self.progress < 1 - share / 2

    def _validate(self) -> tuple[Metrics, bool]:
        """Validate the policy. Return the figures, and whether the run's peak has proved to be better."""
        allowance, settings = self._budget.validation_allowance, self.config.run

        def on_main_process() -> tuple[Metrics, bool]:
            started, seed = time.monotonic(), derive_seed(Stream.VALIDATION, settings.seed)
            figures = validate_within(allowance, self._learner.validate, settings, seed)
            duration = {"time/evaluation_s": time.monotonic() - started}
            has_regressed = self._peak.compare(self._learner, figures, allowance, settings, self.iteration)
            return prefixed("validation", figures) | duration, has_regressed

        validation, has_regressed = ranks.from_main_process(on_main_process)
        return_freed_memory()
        self._validations = int(self.progress / settings.eval_share)
        self._budget.closing_s = validation["time/evaluation_s"]
        return validation, has_regressed

    def _validate_untrained(self) -> None:
        validation, _ = self._validate()
        if self._log is not None:
            self._log.row({"global_step": 0, "elapsed_s": round(self._budget.elapsed_s, 3)} | validation, 0.0)
            self._text_bytes = self._log.text_bytes
        self._save([])

    def _write(self, log: RunLog, validation: Metrics, row_is_due: bool) -> None:
        now, budget = time.monotonic(), self._budget
        log.write_notices()
        if row_is_due and budget.steps > self._last_row[1]:
            training_s = now - self._last_row[0] - validation.get("time/evaluation_s", 0.0)
            row = {
                "global_step": budget.steps,
                "iteration": self.iteration,
                "elapsed_s": round(budget.elapsed_s, 3),
                "steps_per_s": (budget.steps - self._last_row[1]) / max(training_s, 1e-9),
                "memory_mb": round(memory_in_use_mb()),
            }
            for key, values in self._pending.items():
                total = sum(values) if key.startswith("time/") else statistics.fmean(values)
                row[key] = values[-1] if key in _COUNTERS else total
            log.row(row | validation, 1.0 if budget.spent else self.progress)
            self._pending.clear()
            self._last_row = now, budget.steps
        elif validation:
            log.message(str(validation))
        self._text_bytes = log.text_bytes

    def _save(self, names: list[str], has_regressed: bool = False) -> None:
        """Write last.pt and `names`. best.pt is the same, unless the policy has just proved worse than the peak."""
        self.keep(*names, *([] if has_regressed else ["best"]), "last")
        if ranks.is_main_process():
            self._peak.after_saving(has_regressed)
        self._last_save = time.monotonic()
