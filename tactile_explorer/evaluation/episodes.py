"""Whole episodes of the full task, for validation and evaluation."""

import math
import time
from dataclasses import dataclass, field

import numpy as np

from common.evaluation import Report, mean_interval, rows_from_columns, seeded_sampling
from common.logs.console import Progress
from tactile_explorer.models.agent import FIRST_ANSWER, Agent
from tactile_explorer.sim.contact import Scenes
from tactile_explorer.sim.simulator import Simulator
from tactile_explorer.task.grid import UNKNOWN, Probes

_BATCH = 2000
_CONFIDENCE_EDGES = (0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98)


@dataclass
class Episodes:
    """N finished episodes."""

    scenes: Scenes
    starts: Probes
    ends: Probes
    moves: np.ndarray
    """[N, longest] int8, padded with -1."""
    touched: np.ndarray
    """[N, longest]: what each move felt."""
    predictions: np.ndarray
    """-1 where there was no answer."""
    confidences: np.ndarray
    cut: np.ndarray
    """Whether the episode ran to `max_ep_len` without the agent stopping it."""
    calibration: np.ndarray = field(default_factory=lambda: np.zeros((3, len(_CONFIDENCE_EDGES) + 1)))
    """For each range of confidence, over all steps: the count, the summed confidence and the right top guesses."""

    @property
    def actions(self) -> np.ndarray:
        return (self.moves >= 0).sum(1)

    @property
    def success(self) -> np.ndarray:
        return self.predictions == self.scenes.objects

    def report(self, names: tuple[str, ...]) -> Report:
        explored = (self.ends.grids != UNKNOWN).sum((1, 2)) - (self.starts.grids != UNKNOWN).sum((1, 2))
        columns = {
            "object": np.array(names)[self.scenes.objects],
            "prediction": np.array([*names, ""])[self.predictions],
            "success": self.success,
            "confidence": self.confidences,
            "actions": self.actions,
            "explored_cells": explored,
            "cut": self.cut,
            "yaw_rad": self.scenes.yaws,
            "x_m": self.scenes.centres_m[:, 0],
            "y_m": self.scenes.centres_m[:, 1],
        }
        figures = {
            "mean_actions": float(self.actions.mean()),
            "mean_actions_ci95": list(mean_interval(self.actions.tolist())),
            "median_actions": float(np.median(self.actions)),
            "mean_explored_cells": float(explored.mean()),
            "cut_rate": float(self.cut.mean()),
            "success_when_sure": None if self.cut.all() else float(self.success[~self.cut].mean()),
        }
        return Report(rows_from_columns(columns), figures)


def play(
    agent: Agent,
    simulator: Simulator,
    count: int,
    seed: int,
    deterministic: bool = False,
    show_progress: bool = False,
    limit_s: float = math.inf,
) -> Episodes:
    """Run `count` episodes side by side, dropping each from the batch when it ends.

    Episodes that are unfinished after `limit_s` seconds are cut, and fail.
    """
    deadline = time.monotonic() + limit_s
    rng, limit = np.random.default_rng(seed), simulator.task.max_ep_len
    scenes = simulator.sample_scenes(count, rng)
    starts = simulator.start(scenes, rng)
    moves, touched = np.full((count, limit), -1, np.int8), np.zeros((count, limit), bool)
    ends = starts[np.arange(count)]
    episodes = Episodes(
        scenes, starts, ends, moves, touched, np.full(count, -1), np.zeros(count), np.zeros(count, bool)
    )
    progress = Progress("evaluating") if show_progress else None
    with seeded_sampling(seed):
        for first in range(0, count, _BATCH):
            rows = np.arange(first, min(first + _BATCH, count))
            _play_batch(agent, simulator, episodes, rows, rng, deterministic, progress, deadline)
    if progress is not None:
        progress.close()
    longest = episodes.actions.max()
    episodes.moves, episodes.touched = moves[:, :longest], touched[:, :longest]
    return episodes


def _play_batch(
    agent: Agent,
    simulator: Simulator,
    episodes: Episodes,
    rows: np.ndarray,
    rng: np.random.Generator,
    deterministic: bool,
    progress: Progress | None,
    deadline: float,
) -> None:
    probes, scenes, end = episodes.starts[rows], episodes.scenes[rows], rows[-1] + 1
    belief, limit = agent.discriminator.predict(probes, scenes), simulator.task.max_ep_len
    for step in range(limit + 1):
        actions = agent.decide(probes, belief, rng, scenes, deterministic)
        seen = np.ones(len(rows)), belief.confidence, belief.prediction == scenes.objects
        np.add.at(episodes.calibration.T, np.digitize(belief.confidence, _CONFIDENCE_EDGES), np.column_stack(seen))
        answered = actions >= FIRST_ANSWER
        late = time.monotonic() > deadline
        ending = answered | (step == limit) | late
        if ending.any():
            ended = rows[ending]
            episodes.ends[ended], episodes.cut[ended] = probes[ending], ~answered[ending]
            episodes.predictions[ended] = np.where(answered, actions - FIRST_ANSWER, -1 if late else belief.prediction)[
                ending
            ]
            episodes.confidences[ended] = belief.confidence[ending]
            going = ~ending
            rows, actions = rows[going], actions[going]
            probes, scenes, belief = probes[going], scenes[going], belief[going]
        if not len(rows):
            return
        i, j = probes.targets(actions)[0].T
        changed = simulator.move(probes, scenes, actions, rng) != probes.grids[np.arange(len(rows)), i, j]
        episodes.moves[rows, step], episodes.touched[rows, step] = actions, probes.last_touched
        # The features that a network reads depend on where the finger is, too.
        changed |= agent.network is not None and agent.discriminator.feature_size > 0
        if changed.any():
            belief[changed] = agent.discriminator.predict(probes[changed], scenes[changed])
        if progress is not None:
            progress.show((end - len(rows)) / len(episodes.cut))
