"""A policy builds stable, cluttered scenes, after ClutterGen (Jia and Chen, 2024)."""

import runpy
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium

if TYPE_CHECKING:
    from cluttergen.formats.maniskill import LoadedActors
    from cluttergen.formats.scene_files import LoadedScene
    from cluttergen.policy import Policy

__all__ = ["load_maniskill_scene", "load_policy", "load_scene"]

runpy.run_path(str(Path(__file__).parents[1] / "common/cli/name_clash.py"))["require_our_common"]()
gymnasium.register("ClutterGen-v0", entry_point="cluttergen.env:ClutterEnv")


def load_policy(checkpoint: str | Path | None = None) -> "Policy":
    """The policy in a checkpoint file or a run folder, or else the shipped one."""
    from cluttergen.config import PROJECT
    from cluttergen.policy import Policy
    from common.checkpoint import load_checkpoint

    return Policy(load_checkpoint(checkpoint, PROJECT))


def load_scene(path: str | Path, physics_client_id: int = 0) -> "LoadedScene":
    """Add a scene that `generate` wrote to a PyBullet world that is already connected. Returns the bodies' ids."""
    from cluttergen.formats import scene_files

    return scene_files.load_scene(path, physics_client_id)


def load_maniskill_scene(
    path: str | Path, scene: Any, prefix: str = "", env_indices: Sequence[int] | None = None
) -> "LoadedActors":
    """Add a scene that `generate` wrote to a ManiSkill env's `scene`, in its `_load_scene`. Returns the actors.

    To give parallel envs different scenes, load each with its own `env_indices` and a `prefix` for the actors' names.
    """
    from cluttergen.formats import maniskill
    from common.storage.files import user_path

    return maniskill.load_scene(user_path(path), scene, prefix, env_indices)
