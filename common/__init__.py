"""The PPO core and everything else that the projects share.

`Agent` is imported on first use, so that `--help` does not wait for torch.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from common.agent.agent import Agent

__all__ = ["Agent"]


def __getattr__(name: str) -> Any:
    if name != "Agent":
        raise AttributeError(f"module 'common' has no attribute {name!r}")
    from common.agent.agent import Agent

    return Agent
