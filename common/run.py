"""A training run: its budget, logs, validations and checkpoints."""

import collections
import contextlib
import errno
import logging.handlers
import math
import queue
import signal
import statistics
import threading
import time
from collections.abc import Iterator
from typing import Any, Protocol

from common import run_folder
from common.budget import Budget
from common.checkpoint import Checkpoint, load_checkpoint
from common.config import Launch, TrainConfig
from common.errors import NOTICES, RunError, UserError, notice
from common.hardware import claim_hardware, memory_in_use_mb
from common.logs.run_log import RunLog
from common.metrics import Metrics, prefixed
from common.seeds import Stream, derive_seed, restore_torch_random_state, seed_everything, torch_random_state

_SAVE_INTERVAL_S = 45.0
_PLOT_INTERVAL_S = 300.0
_PILOT_EPISODES = 16


class Learner(Protocol):
    """What a run needs of the thing that it records."""

    def validate(self, episodes: int, seed: int) -> Metrics:
        """Try the full task. The result has a `score`, which ranks best.pt, and the env `steps` that it took."""

    def policy_state(self) -> dict[str, Any]:
        """See `Checkpoint.policy`."""

    def training_state(self) -> dict[str, Any]:
        """See `Checkpoint.training`."""


def ranking(success_rate: float, mean_steps: float, episodes: int, success_per_step: float) -> Metrics:
    """A validation's `score` and `steps`. Among policies that all succeed, the quickest ranks first."""
    return {"score": success_rate - success_per_step * mean_steps, "steps": round(mean_steps * episodes)}


class Run:
    """The project builds its learner from `device`, `resumed` and `warm_start`, and then drives the run:

        with run.recording(learner):
            while run.active:
                run.record(*learner.iterate(run.progress))

    Nothing is written before `recording`, so a mistake in the input leaves no folder behind.
    """

    def __init__(self, project: str, config: TrainConfig, launch: Launch | None = None) -> None:
        launch = launch or Launch()
        self.project, self.config = project, config
        self.resumed: Checkpoint | None = None
        self.warm_start: Checkpoint | None = None
        if launch.resume:
            self.folder = run_folder.stopped_folder_path(config.run)
            self.resumed = run_folder.last_checkpoint(self.folder, project)
        else:
            self.folder = run_folder.new_folder_path(project, config.run)
        if self.resumed is None and config.run.checkpoint is not None:
            self.warm_start = load_checkpoint(config.run.checkpoint, project)
        saved = self.resumed.run if self.resumed else {}
        self.iteration: int = saved.get("iteration", 0)
        self._best_score: float = saved.get("best_score", -math.inf)
        self._validations: int = saved.get("validations", 0)
        self._command: str = saved.get("command", run_folder.command_line())
        self._text_bytes: int = saved.get("text_bytes", 0)
        self._budget = Budget(
            config.run.total_timesteps,
            config.run.minutes,
            launch.started,
            saved.get("global_step", 0),
            saved.get("elapsed_s", 0.0),
        )
        if self._budget.spent:
            raise UserError(f"{self.folder} has used its budget; add a larger --minutes or --total-timesteps")
        self.device = claim_hardware(config.run)
        seed_everything(config.run.seed)

    @property
    def active(self) -> bool:
        return not self._budget.spent

    @property
    def progress(self) -> float:
        return self._budget.progress

    @property
    def global_step(self) -> int:
        return self._budget.steps

    @property
    def learner_state(self) -> dict[str, Any] | None:
        """The learner's `training_state`, if the run is resumed."""
        return self.resumed.training["learner"] if self.resumed and self.resumed.training else None

    @property
    def env_seed(self) -> int:
        """A seed for the training envs, which does not repeat the first episodes when a run is resumed."""
        return derive_seed(Stream.TRAINING, self.config.run.seed, self.iteration)

    @contextlib.contextmanager
    def recording(self, learner: Learner) -> Iterator[None]:
        """Open the folder and its logs. Meanwhile Ctrl-C and SIGTERM save the run and end it."""
        self._learner = learner
        self._pending: dict[str, list[float]] = collections.defaultdict(list)
        self._notices: queue.SimpleQueue[logging.LogRecord] = queue.SimpleQueue()
        with contextlib.ExitStack() as stack:
            stack.enter_context(self._explaining_faults())
            stack.enter_context(run_folder.occupy(self.folder))
            run_folder.write_config(self.folder, self.project, self.config, self._command)
            if not self.resumed:
                self._save([])
            steps = self._budget.steps
            self._log = RunLog(self.folder, self.config, self.project, steps, self._text_bytes, self.progress)
            stack.callback(self._log.close)
            handlers = [logging.handlers.QueueHandler(self._notices)]
            for handler in handlers if NOTICES.hasHandlers() else [*handlers, logging.StreamHandler()]:
                NOTICES.addHandler(handler)
                stack.callback(NOTICES.removeHandler, handler)
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGINT, signal.SIGTERM):
                    stack.callback(signal.signal, number, signal.signal(number, self._interrupt))
            if self.resumed and self.resumed.training:
                restore_torch_random_state(self.resumed.training["torch_random"])
            notice(f"{'Resuming' if self.resumed else 'Training'} on the {self.device.type.upper()} in {self.folder}")
            self._iteration_started = self._last_save = time.monotonic()
            self._last_plot = -math.inf
            self._last_row = self._iteration_started, self._budget.steps
            yield
        if self._budget.interrupted:
            notice(f"Stopped and saved. Carry on with: python -m {self.project}.train --resume {self.folder}")
            raise KeyboardInterrupt
        notice(f"Done. Evaluate with: python -m {self.project}.evaluate --checkpoint {self.folder}")

    def record(self, steps: int, metrics: Metrics, keep: bool = True) -> None:
        """End an iteration of `steps` env steps: validate, log and save, as each falls due.

        Work that takes no env steps reports 0, and its metrics join the next row. Without `keep`, a periodic
        checkpoint that falls due is skipped.
        """
        settings, budget = self.config.run, self._budget
        self.iteration += steps > 0
        budget.advance(steps, time.monotonic() - self._iteration_started)
        for key, value in metrics.items():
            self._pending[key].append(value)

        def every(interval: int) -> bool:
            return steps > 0 and self.iteration % interval == 0

        interrupted, names = budget.interrupted, []
        scheduled = every(settings.eval_freq) if settings.eval_freq else steps > 0 and self._share_has_passed()
        validation = self._validate() if (scheduled or budget.spent) and not interrupted else {}
        if validation and validation["validation/score"] >= self._best_score:
            self._best_score = validation["validation/score"]
            names.append("best")
        if keep and settings.save_model and (every(settings.save_interval) if settings.save_interval else validation):
            names.append(f"step_{budget.steps:010d}")
        overdue = time.monotonic() - self._last_save + budget.iteration_s > _SAVE_INTERVAL_S
        saving = bool(names) or overdue or interrupted or budget.spent
        while not self._notices.empty():
            self._log.message(self._notices.get().getMessage())
        if (saving or validation or every(settings.log_interval)) and budget.steps > self._last_row[1]:
            self._write_row(validation)
        elif validation:
            self._log.message(str(validation))
        if saving:
            self._text_bytes = self._log.text_bytes
            self._save(names)
            if validation or interrupted or time.monotonic() - self._last_plot > _PLOT_INTERVAL_S:
                self._log.plot()
                self._last_plot = time.monotonic()
        budget.spent |= interrupted
        self._iteration_started = time.monotonic()

    def keep(self, name: str) -> None:
        """Save the present policy as `checkpoints/NAME.pt`."""
        self._checkpoint().save(self.folder / "checkpoints" / f"{name}.pt")

    @contextlib.contextmanager
    def _explaining_faults(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            raise RunError(
                f"the disk is full ({error.strerror}); make room, and carry on from the last checkpoint with "
                f"python -m {self.project}.train --resume {self.folder}"
            ) from error

    def _share_has_passed(self) -> bool:
        share = self.config.run.eval_share
        # The final validation stands in for one that would come just before it.
        return (self._validations + 1) * share <= self.progress < 1 - share / 2

    def _validate(self) -> Metrics:
        """Run more and more episodes while they fit the allowance, since a poor policy's can be very long."""
        started, random_state, wanted = time.monotonic(), torch_random_state(), self.config.run.eval_episodes
        seed, allowance = derive_seed(Stream.VALIDATION, self.config.run.seed), self._budget.validation_allowance
        episodes = min(wanted, _PILOT_EPISODES)
        while True:
            began = time.monotonic()
            result = self._learner.validate(episodes, seed) | {"episodes": episodes}
            now = time.monotonic()
            # Under a step budget the cost is in steps too, which keeps such a run repeatable.
            cost = result["steps"] if self.config.run.minutes is None else now - began
            allowance -= cost
            growth = min(allowance / max(cost, 1e-9), _PILOT_EPISODES)
            if episodes == wanted or growth < 1.5:
                break
            episodes = min(wanted, int(episodes * growth))
        # How often a run is validated must not change what it learns.
        restore_torch_random_state(random_state)
        self._validations = int(self.progress / self.config.run.eval_share)
        self._budget.closing_s = now - started
        return prefixed("validation", result) | {"time/evaluation_s": now - started}

    def _write_row(self, validation: Metrics) -> None:
        now, steps = time.monotonic(), self._budget.steps
        training_s = now - self._last_row[0] - validation.get("time/evaluation_s", 0.0)
        row = {
            "global_step": steps,
            "iteration": self.iteration,
            "elapsed_s": round(self._budget.elapsed_s, 3),
            "steps_per_s": (steps - self._last_row[1]) / max(training_s, 1e-9),
            "memory_mb": round(memory_in_use_mb()),
        }
        for key, values in self._pending.items():
            row[key] = sum(values) if key.startswith("time/") else statistics.fmean(values)
        self._log.row(row | validation, 1.0 if self._budget.spent else self.progress)
        self._pending.clear()
        self._last_row = now, steps

    def _save(self, names: list[str]) -> None:
        if self._best_score == -math.inf:
            names = [*names, "best"]
        self._checkpoint().save(*(self.folder / "checkpoints" / f"{name}.pt" for name in [*names, "last"]))
        self._last_save = time.monotonic()

    def _checkpoint(self) -> Checkpoint:
        counters = {
            "global_step": self._budget.steps,
            "iteration": self.iteration,
            "elapsed_s": self._budget.elapsed_s,
            "best_score": self._best_score,
            "validations": self._validations,
            "command": self._command,
            "text_bytes": self._text_bytes,
        }
        training = {"learner": self._learner.training_state(), "torch_random": torch_random_state()}
        return Checkpoint(self.project, self.config.to_dict(), self._learner.policy_state(), counters, training)

    def _interrupt(self, number: int, frame: object) -> None:
        if self._budget.interrupted:
            raise KeyboardInterrupt
        self._budget.interrupted = True
