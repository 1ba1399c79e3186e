"""The settings of `render`."""

import re
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field

from common.cli.settings import Count, Settings
from common.config import WorkerConfig
from common.errors import UserError

Side = Annotated[int, Field(ge=16, le=4096)]


@dataclass(frozen=True)
class DatasetConfig(Settings):
    """The images to write."""

    scenes: str = "scenes"
    """The folder that generate wrote. It may also come first, with no flag."""
    out: str = "dataset"
    """The folder for the dataset."""
    views: Annotated[int, Field(ge=1, le=10_000)] = 4
    """Images of each scene."""
    width: Side | None = None
    """The images' width in pixels. Default: that of --camera, or else 640."""
    height: Side | None = None
    """The images' height in pixels. Default: that of --camera, or else 480."""
    camera: str | None = None
    """Your camera's JSON file: fx, fy, cx, cy, width and height, and cam_R_w2c and cam_t_w2c if it is fixed."""
    depth_noise: bool = False
    """Give the depth images the noise and the holes of a stereo depth camera."""
    split: str = "train"
    """The folder in the dataset that these scenes go in, such as train, val or test. All splits share their ids."""
    yolo: bool = False
    """Also write visible boxes and a data.yaml for Ultralytics' YOLO."""
    seed: Count = 0
    """The same seed gives the same cameras, lights and rooms."""

    def check(self) -> None:
        if not re.fullmatch(r"(?!models|images$|labels$)[a-z0-9][a-z0-9_-]*", self.split):
            raise UserError(f"--split is {self.split!r}; give a lower-case name such as train, val, test or train_pbr")


@dataclass(frozen=True)
class RenderConfig(Settings):
    main_flags = ("scenes", "out", "views", "split", "camera", "depth_noise", "yolo", "width", "height", "seed")

    dataset: DatasetConfig = field(default_factory=DatasetConfig)
    workers: WorkerConfig = field(default_factory=WorkerConfig)
