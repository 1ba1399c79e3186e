"""Whole episodes of the full task, for validation and evaluation."""

import math
import time
from dataclasses import dataclass, field

import numpy as np
import shapely

from common.evaluation import Report, mean_interval, rows_from_columns, seeded_sampling
from common.logs.console import Progress
from tactile_explorer.assets.parts import placed
from tactile_explorer.models.agent import Agent
from tactile_explorer.models.explorers.base import FIRST_ANSWER
from tactile_explorer.models.pose_verifier import Identification
from tactile_explorer.sim.contact import Scenes
from tactile_explorer.sim.part_sampler import PartSampler
from tactile_explorer.sim.simulator import Simulator
from tactile_explorer.task.grid import UNKNOWN, Probes

_BATCH = 2000
_CONFIDENCE_EDGES = (0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98)


@dataclass
class Episodes:
    """N finished episodes."""

    sampler: PartSampler
    scenes: Scenes
    starts: Probes
    ends: Probes
    approach_moves: np.ndarray
    moves: np.ndarray
    """[N, longest] int8: those after the approach, padded with -1."""
    touched: np.ndarray
    """[N, longest]: what each of them felt."""
    identifications: np.ndarray
    """[N] of `Identification`."""
    cut: np.ndarray
    """Whether the episode ran to `max_ep_len` without the agent stopping it."""
    calibration: np.ndarray = field(default_factory=lambda: np.zeros((3, len(_CONFIDENCE_EDGES) + 1)))
    """For each range of confidence, over all steps: the count, the summed confidence and the right top guesses."""

    @property
    def actions(self) -> np.ndarray:
        return (self.moves >= 0).sum(1)

    @property
    def class_names(self) -> list[str]:
        """Of the labels. The last, for -1, stands for no answer."""
        return [*self.sampler.known.names, "(unknown)", "(empty)", ""]

    @property
    def labels(self) -> np.ndarray:
        return self.sampler.labels(self.scenes)

    @property
    def predictions(self) -> np.ndarray:
        """Labels, or -1 where there was no answer."""
        others = {"unknown": self.sampler.unknown_label, "empty": self.sampler.empty_label}
        return np.array(
            [others.get(v.status, -1) if v.prediction is None else v.prediction for v in self.identifications]
        )

    @property
    def success(self) -> np.ndarray:
        return self.predictions == self.labels

    def true_outline(self, row: int) -> shapely.Geometry:
        shape = self.sampler.shapes.outlines[self.scenes.objects[row]]
        return placed(shape, self.scenes.yaws[row], *self.scenes.centres_m[row])

    def report(self) -> Report:
        explored = (self.ends.grids != UNKNOWN).sum((1, 2)) - (self.starts.grids != UNKNOWN).sum((1, 2))
        labels, success, moves = self.labels, self.success, self.approach_moves + self.actions
        known, present = labels < self.sampler.unknown_label, labels != self.sampler.empty_label
        errors_mm = [
            1000 * outline_distance_m(found.outline, self.true_outline(row)) if found.outline and success[row] else None
            for row, found in enumerate(self.identifications)
        ]
        columns = {
            "object": np.array(self.class_names)[labels],
            "prediction": np.array(self.class_names)[self.predictions],
            "success": success,
            "confidence": np.array([found.confidence for found in self.identifications]),
            "actions": self.actions,
            "explored_cells": explored,
            "cut": self.cut,
            "yaw_rad": np.ma.masked_array(self.scenes.yaws, ~present),
            "x_m": np.ma.masked_array(self.scenes.centres_m[:, 0], ~present),
            "y_m": np.ma.masked_array(self.scenes.centres_m[:, 1], ~present),
            "flipped": self.sampler.flipped(self.scenes),
            "status": np.array([found.status for found in self.identifications]),
            "moves": moves,
        }
        for name in "x_m", "y_m", "yaw_rad", "flipped":
            columns[f"pose_{name}"] = np.array([v.pose and getattr(v.pose, name) for v in self.identifications], object)
        columns["pose_error_mm"] = np.array(errors_mm, object)
        found_mm, sure = [error for error in errors_mm if error is not None], columns["status"] != "unsure"
        figures = {
            "mean_actions": float(self.actions.mean()),
            "mean_actions_ci95": list(mean_interval(self.actions.tolist())),
            "median_actions": float(np.median(self.actions)),
            "mean_explored_cells": float(explored.mean()),
            "cut_rate": float(self.cut.mean()),
            "success_when_sure": _mean(success[sure & ~self.cut]),
            "unsure_rate": float(1 - sure.mean()),
            "mean_moves": _mean(moves[known]),
            "median_pose_error_mm": float(np.median(found_mm)) if found_mm else None,
            "pose_error_mm_p90": float(np.quantile(found_mm, 0.9)) if found_mm else None,
        }
        if not known.all():
            kinds = {"known": known, "unknown": present & ~known, "empty": ~present}
            figures |= {f"success_{kind}": _mean(success[rows]) for kind, rows in kinds.items()}
        return Report(rows_from_columns(columns), figures)


def outline_distance_m(first: shapely.Geometry, second: shapely.Geometry) -> float:
    """The mean distance from a point of either outline to the other outline."""
    shares, borders = np.linspace(0, 1, 50, endpoint=False), np.array([[first.boundary], [second.boundary]])
    return float(
        shapely.distance(shapely.line_interpolate_point(borders, shares, normalized=True), borders[::-1]).mean()
    )


def _mean(values: np.ndarray) -> float | None:
    return float(values.mean()) if len(values) else None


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
    scenes = simulator.sampler.sample(count, rng)
    starts, approach_moves = simulator.start(scenes, rng)
    moves, touched = np.full((count, limit), -1, np.int8), np.zeros((count, limit), bool)
    ends, identifications, cut = (
        starts[np.arange(count)],
        np.full(count, Identification("unsure", 0.0)),
        np.zeros(count, bool),
    )
    episodes = Episodes(simulator.sampler, scenes, starts, ends, approach_moves, moves, touched, identifications, cut)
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
        nothing, right = agent.found_nothing(probes), belief.prediction == simulator.sampler.labels(scenes)
        seen = np.column_stack([np.ones(len(rows)), belief.confidence, right]) * ~nothing[:, None]
        np.add.at(episodes.calibration.T, np.digitize(belief.confidence, _CONFIDENCE_EDGES), seen)
        answered = (actions >= FIRST_ANSWER) | nothing
        late = time.monotonic() > deadline
        ending = answered | (step == limit) | late
        if ending.any():
            ended = rows[ending]
            episodes.ends[ended], episodes.cut[ended] = probes[ending], ~answered[ending]
            if (judged := answered if late else ending).any():
                answers = actions[judged] - FIRST_ANSWER
                episodes.identifications[rows[judged]] = agent.verifier.conclude(
                    probes.grids[judged], belief[judged], answers
                )
            going = ~ending
            rows, actions = rows[going], actions[going]
            probes, scenes, belief = probes[going], scenes[going], belief[going]
        if not len(rows):
            return
        i, j = probes.targets(actions)[0].T
        changed = simulator.move(probes, scenes, actions, rng) != probes.grids[np.arange(len(rows)), i, j]
        episodes.moves[rows, step], episodes.touched[rows, step] = actions, probes.last_touched
        # The features that a network reads depend on where the finger is, too.
        changed |= agent.explorer.network is not None and agent.discriminator.feature_size > 0
        if changed.any():
            belief[changed] = agent.discriminator.update(belief[changed], probes[changed], scenes[changed])
        if progress is not None:
            progress.show((end - len(rows)) / len(episodes.cut))
