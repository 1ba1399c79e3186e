"""One learner on one task, timed."""

import itertools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks.speed.history import History
from benchmarks.speed.networks import SharedBody, two_mlps
from benchmarks.speed.tasks import Problem, Task
from common.envs.base import Step, Wrapper
from common.ppo import PPO
from common.rollout import Collector
from common.run.seeds import seed_everything

OURS, PEER = "ours", "SB3"


class Trial:
    """Give it a process of its own, whose peak memory it reports."""

    def __init__(self, task: Task, learner: str, seed: int) -> None:
        torch.set_flush_denormal(True)
        seed_everything(seed)
        problem = task.build(task.ppo.num_envs)
        self._task, self._history, self._env = task, History(), _TimedEnv(problem.env)
        self._seconds: list[float] = []
        # The first step compiles what the env needs.
        problem.env.reset(seed)
        problem.env.step(torch.from_numpy(np.array([problem.actions.sample()] * task.ppo.num_envs)))
        if learner == PEER:
            from benchmarks.speed.peer import Peer

            self._iterate: Callable[[], None] = Peer(problem, task.ppo, seed, self._history).iterate
        else:
            self._iterate = self._ours(problem, seed)

    def iterate(self, count: int) -> None:
        for _ in range(count):
            started = time.perf_counter()
            self._iterate()
            self._seconds.append(time.perf_counter() - started)

    def result(self) -> dict[str, Any]:
        task, steps = self._task, len(self._seconds) * self._task.ppo.batch_size
        scores = self._history.scores(task.ppo.num_steps, task.window)
        times = zip(itertools.accumulate(self._seconds), scores, strict=True)
        return {
            "steps_per_s": steps / sum(self._seconds),
            "env_steps_per_s": steps / self._env.seconds if self._env.seconds else None,
            "seconds_to_goal": next((at for at, score in times if score is not None and score >= task.goal), None),
            "mean_score": np.mean([score for score in scores if score is not None]).item(),
            "final_score": scores[-1],
            "peak_memory_mb": _peak_memory_mb(),
        }

    def _ours(self, problem: Problem, seed: int) -> Callable[[], None]:
        model = two_mlps(4, 2) if problem.body is None else SharedBody(problem.body, problem.actions)
        ppo, collector = PPO(model, self._task.ppo), Collector(self._env, seed)

        def iterate() -> None:
            rollout, _ = ppo.iterate(collector)
            self._history.add(rollout.rewards.numpy(), (rollout.terminated | rollout.truncated).numpy())

        return iterate


def _peak_memory_mb() -> int:
    """`getrusage` would count the parent's too."""
    status = Path("/proc/self/status").read_text()
    return round(int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6)


class _TimedEnv(Wrapper):
    """A step's cost depends on the policy, so the env's own speed is taken during a training."""

    seconds = 0.0

    def step(self, actions: Tensor) -> Step:
        started = time.perf_counter()
        step = self.env.step(actions)
        self.seconds += time.perf_counter() - started
        return step
