"""Whole episodes of the full task, for validation and evaluation."""

import functools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from torch import Tensor

from cluttergen.assets.pool import AssetPool
from cluttergen.assets.poses import Pose
from cluttergen.config import Config, TaskConfig
from cluttergen.env import build_envs
from cluttergen.formats.contact_sheet import write_contact_sheet
from cluttergen.sim.rendering import render_scene
from cluttergen.task.region import Placement, Scene, task_sites
from common.envs.base import VecEnv
from common.envs.parallel import spread
from common.evaluation import Report, rows_from_columns
from common.parallel.hardware import require_memory

_COVERAGE_CELL_M = 0.1
_IMAGES = 12
_ENV_BYTES = 200_000
"""An env with its share of a rollout. Training the default policy measures 250 kB."""


def make_envs(config: Config, assets: AssetPool, num_envs: int) -> VecEnv:
    require_memory(num_envs * _ENV_BYTES, "the envs", "lower --num-envs")
    num_workers = 0 if config.task.rendering else config.workers.num_workers
    return spread(functools.partial(build_envs, config, assets), num_envs, num_workers)


@dataclass(frozen=True)
class Episodes:
    task: TaskConfig
    assets: AssetPool
    outcomes: dict[str, Tensor]

    def scene(self, episode: int) -> Scene:
        items, poses = (self.outcomes[name][episode].tolist() for name in ("items", "poses"))
        placed = [
            Placement(self.assets.pool[int(item)], Pose(tuple(pose[:3]), tuple(pose[3:])))
            for item, pose in zip(items, poses, strict=True)
            if item >= 0
        ]
        return Scene(task_sites(self.task, self.assets.supports)[int(self.outcomes["site"][episode])].support, placed)

    def report(self) -> Report:
        placed, attempts = self.outcomes["placed"].long(), self.outcomes["length"].long()
        settled = placed == self.task.num_objects
        columns = {"success": self.outcomes["success"].bool(), "calm": settled, "placed": placed, "attempts": attempts}
        figures = {
            "calm_rate": settled.double().mean().item(),
            "mean_attempts": attempts.double().mean().item(),
            "attempts_per_object": attempts.sum().item() / max(placed.sum().item(), 1),
            "mean_settle_steps": self.outcomes["settle_steps"].sum().item() / max(placed.sum().item(), 1),
            "coverage": self.coverage(),
            "placed_at_least": {
                str(count): (placed >= count).double().mean().item() for count in range(1, self.task.num_objects + 1)
            },
        }
        return Report(rows_from_columns(columns), figures)

    def coverage(self) -> float:
        """The share of the region's 10 cm cells that an object's centre reaches in stable scenes, over the objects."""
        sizes_m = 2 * np.array(task_sites(self.task, self.assets.supports)[0].half_extents)
        cells, stable = np.ceil(sizes_m / _COVERAGE_CELL_M - 1e-6), self.outcomes["success"].bool()
        items, spots = self.outcomes["items"][stable].numpy(), self.outcomes["spots"][stable].numpy()
        reached = np.column_stack(
            [items.ravel(), (spots.reshape(-1, 2) * sizes_m // _COVERAGE_CELL_M).clip(0, cells - 1)]
        )
        return float(len(np.unique(reached, axis=0)) / max(len(np.unique(items)), 1) / cells.prod())

    def write_images(self, path: Path) -> None:
        """The first few scenes, whatever became of them."""
        scenes = [self.scene(episode) for episode in range(min(_IMAGES, len(self.outcomes["success"])))]
        captions = [
            f"{episode}: {len(scene.placed)} of {self.task.num_objects} placed"
            + ", stable" * int(self.outcomes["success"][episode])
            for episode, scene in enumerate(scenes)
        ]
        write_contact_sheet(path, [render_scene(scene) for scene in scenes], captions)
