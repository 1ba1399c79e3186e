"""Release 1's import path."""

from tactile_explorer.deployment.identifier import Answer, Identifier

__all__ = ["Answer", "Identifier"]
