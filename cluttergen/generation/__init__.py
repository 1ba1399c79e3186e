"""The work of `generate` and `render`."""

from cluttergen.generation.dataset import render
from cluttergen.generation.generator import generate

__all__ = ["generate", "render"]
