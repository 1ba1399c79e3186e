"""How episodes go in one stage of training, or in validation."""

from typing import NamedTuple

from stack_cube.config import EPISODE_STEPS


class EpisodeRules(NamedTuple):
    steps: int = EPISODE_STEPS
    images: bool = True
    ends_at_success: bool = True
    """Off, every episode runs to `steps`, and counts if it succeeded at any time."""
    reconfiguration_freq: int = 0
    """Episodes after which ManiSkill builds the scene anew; 0 for never."""
    near_goal_share: float = 0.0
    """The share of episodes that begin at a constructed state nearer the goal."""
