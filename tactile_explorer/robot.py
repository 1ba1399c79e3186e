"""The public import path for running a policy on a real probe."""

from tactile_explorer.deployment.identifier import Answer, Identifier
from tactile_explorer.models.verdict import Pose

__all__ = ["Answer", "Identifier", "Pose"]
