"""Running an agent for whole episodes."""

import statistics
from typing import Any

import torch
from torch import Tensor

from common.agent.envs import AgentEnv
from common.envs.base import Observation, Step, VecEnv, Wrapper, concatenate
from common.evaluation import Report, mean_interval, rows_from_columns, run_episodes
from common.model import ActorCritic


class ReturnReport(Report):
    """A report whose success figures are None if the env reports no success."""

    @property
    def summary(self) -> dict[str, Any]:
        if "success" in self.rows[0]:
            return super().summary
        return {"episodes": len(self.rows), "success_rate": None, "success_ci95": None, **self.figures}


def evaluate(
    model: ActorCritic, env: AgentEnv, episodes: int, seed: int, deterministic: bool, max_steps: int
) -> ReturnReport:
    """Run whole episodes, one in each env at a time. `max_steps` applies if the env states no time limit."""
    limited = env if env.has_time_limit else _StepLimit(env, max_steps)
    rounds = [
        run_episodes(
            limited, lambda obs: model.act(obs, deterministic), min(env.num_envs, episodes - done), seed + done
        )
        for done in range(0, episodes, env.num_envs)
    ]
    outcomes = env.outcomes(concatenate(rounds))
    returns, lengths = outcomes["return"].tolist(), outcomes["length"].tolist()
    figures = {
        "mean_return": statistics.fmean(returns),
        "return_ci95": list(mean_interval(returns)),
        "mean_steps": statistics.fmean(lengths),
    }
    return ReturnReport(rows_from_columns(outcomes), figures)


class _StepLimit(Wrapper):
    """Cuts all episodes `limit` steps after the reset, since a deterministic policy can go round in a circle."""

    def __init__(self, env: VecEnv, limit: int) -> None:
        super().__init__(env)
        self._limit = limit

    def reset(self, seed: int) -> Observation:
        self._steps = 0
        return self.env.reset(seed)

    def step(self, actions: Tensor) -> Step:
        step, self._steps = self.env.step(actions), self._steps + 1
        if self._steps < self._limit:
            return step
        return step._replace(truncated=torch.ones_like(step.truncated), final_obs=step.obs)
