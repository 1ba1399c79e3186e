"""A finger names objects by touch, after TANDEM (Xu, Song and Ciocarlie, 2022)."""

import runpy
from pathlib import Path
from typing import TYPE_CHECKING

import gymnasium

if TYPE_CHECKING:
    from tactile_explorer.policy import Policy

__all__ = ["load_policy"]

runpy.run_path(str(Path(__file__).parents[1] / "common/cli/name_clash.py"))["require_our_common"]()
gymnasium.register("TactileExplorer-v0", entry_point="tactile_explorer.env:TactileExplorerEnv")


def load_policy(checkpoint: str | Path | None = None) -> "Policy":
    """The policy in a checkpoint file or a run folder, or else the shipped one."""
    from tactile_explorer.models.agent import load_agent
    from tactile_explorer.policy import Policy

    return Policy(load_agent(checkpoint))
