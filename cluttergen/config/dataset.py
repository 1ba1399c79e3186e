"""The settings of `render`."""

from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field

from common.cli.settings import Count, Settings
from common.config import WorkerConfig


@dataclass(frozen=True)
class DatasetConfig(Settings):
    """The images to write."""

    scenes: str = "scenes"
    """The folder that generate wrote. It may also come first, with no flag."""
    out: str = "dataset"
    """The folder for the dataset."""
    views: Annotated[int, Field(ge=1, le=10_000)] = 4
    """Images of each scene."""
    width: Annotated[int, Field(ge=16, le=4096)] = 640
    """Columns of an image."""
    height: Annotated[int, Field(ge=16, le=4096)] = 480
    """Rows of an image."""
    seed: Count = 0
    """The same seed gives the same cameras, lights and rooms."""


@dataclass(frozen=True)
class RenderConfig(Settings):
    dataset: DatasetConfig = field(default_factory=DatasetConfig)
    workers: WorkerConfig = field(default_factory=WorkerConfig)
