"""What happened in a training, kept so cheaply that it does not weigh on either learner."""

import statistics

import numpy as np


class History:
    def __init__(self) -> None:
        self._rewards: list[np.ndarray] = []
        self._ends: list[np.ndarray] = []

    def add(self, rewards: np.ndarray, ends: np.ndarray) -> None:
        """Both are [steps, envs]."""
        self._rewards.append(rewards)
        self._ends.append(ends)

    def scores(self, every: int, window: int) -> list[float | None]:
        """After each `every` steps, the mean return of the latest `window` episodes, if so many have ended."""
        all_rewards, all_ends = np.concatenate(self._rewards), np.concatenate(self._ends)
        running, returns, scores = np.zeros(all_rewards.shape[1]), [], []
        for step, (rewards, ends) in enumerate(zip(all_rewards, all_ends, strict=True), 1):
            running += rewards
            returns += running[ends].tolist()
            running[ends] = 0
            if step % every == 0:
                scores.append(statistics.fmean(returns[-window:]) if len(returns) >= window else None)
        return scores
