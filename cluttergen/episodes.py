"""Whole episodes of the full task, for validation and evaluation."""

import collections
import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from torch import Tensor

from cluttergen.config import Config, TaskConfig
from cluttergen.env import build_envs
from cluttergen.items import Item
from cluttergen.previews import render_scene, write_contact_sheet
from cluttergen.region import Placement, Pose, Region
from common.envs.base import Observation, VecEnv
from common.envs.parallel import spread
from common.evaluation import Report, rows_from_columns, run_episodes

_COVERAGE_CELL_M = 0.1
_PICTURES = 12


def make_envs(config: Config, pool: list[Item], num_envs: int) -> VecEnv:
    num_workers = 0 if config.task.rendering else config.workers.num_workers
    return spread(functools.partial(build_envs, config, pool), num_envs, num_workers)


@dataclass(frozen=True)
class Episodes:
    task: TaskConfig
    pool: list[Item]
    outcomes: dict[str, Tensor]

    def scene(self, episode: int) -> list[Placement]:
        items, poses = (self.outcomes[name][episode].tolist() for name in ("items", "poses"))
        return [
            Placement(self.pool[int(item)], Pose(tuple(pose[:3]), tuple(pose[3:])))
            for item, pose in zip(items, poses, strict=True)
            if item >= 0
        ]

    def report(self) -> Report:
        placed, attempts = self.outcomes["placed"].long(), self.outcomes["length"].long()
        calm = placed == self.task.num_objects
        columns = {"success": self.outcomes["success"].bool(), "calm": calm, "placed": placed, "attempts": attempts}
        figures = {
            "calm_rate": calm.double().mean().item(),
            "mean_attempts": attempts.double().mean().item(),
            "mean_settle_steps": self.outcomes["settle_steps"].sum().item() / max(placed.sum().item(), 1),
            "coverage": self.coverage(),
            "placed_at_least": {
                str(count): (placed >= count).double().mean().item() for count in range(1, self.task.num_objects + 1)
            },
        }
        return Report(rows_from_columns(columns), figures)

    def coverage(self) -> float:
        """The share of the region's 10 cm cells that an object's centre reaches in sound scenes, over the objects."""
        region = Region.on_table(self.task, self.pool[0], [])
        footprint_m = region.half_extents[:2]
        cells = np.ceil(2 * footprint_m / _COVERAGE_CELL_M - 1e-6)
        reached: dict[Item, set[tuple[float, ...]]] = collections.defaultdict(set)
        for episode in self.outcomes["success"].nonzero().flatten().tolist():
            for item, pose in self.scene(episode):
                cell = (region.from_world(pose.apply(item.centre))[:2] + footprint_m) // _COVERAGE_CELL_M
                reached[item].add(tuple(cell.clip(0, cells - 1)))
        return float(np.mean([len(found) for found in reached.values()] or 0) / cells.prod())

    def write_pictures(self, path: Path) -> None:
        """The first few scenes, whatever became of them."""
        scenes = [self.scene(episode) for episode in range(min(_PICTURES, len(self.outcomes["success"])))]
        captions = [
            f"{episode}: {len(scene)} of {self.task.num_objects} placed"
            + ", sound" * int(self.outcomes["success"][episode])
            for episode, scene in enumerate(scenes)
        ]
        write_contact_sheet(path, [render_scene(self.task, scene) for scene in scenes], captions)


def play(
    env: VecEnv,
    act: Callable[[Observation], Tensor],
    task: TaskConfig,
    pool: list[Item],
    count: int,
    seed: int,
    show_progress: bool = False,
) -> Episodes:
    env.call("configure", task.num_objects, True)
    return Episodes(task, pool, run_episodes(env, act, count, seed, show_progress))
