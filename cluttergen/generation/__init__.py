"""The work of `generate`."""

from cluttergen.generation.generator import generate

__all__ = ["generate"]
