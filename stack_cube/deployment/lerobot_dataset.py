"""A LeRobot dataset that is whole after every episode, however the process ends."""

import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import datasets
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from lerobot.robots.so_follower import SO101Follower
from lerobot.utils.feature_utils import build_dataset_frame, hw_to_dataset_features

from common.storage.files import partial_path
from stack_cube.deployment.controller import KEYS
from stack_cube.task.rig import Rig

INFO = Path("meta/info.json")
_REPO_ID = "local/tabletop_rl"
"""LeRobot asks for one, but stores it nowhere."""

Frame = tuple[Mapping[str, Any], Mapping[str, float]]
"""An observation and an action, as LeRobot's robot has them."""


def add_episode(folder: Path, rig: Rig, fps: int, task: str, frames: Iterable[Frame]) -> None:
    """LeRobot's files cannot be read until they are finalized, so it writes each episode in a folder of its own.

    That folder starts with as much of the dataset's metadata as LeRobot needs to carry on from it.
    """
    os.environ.setdefault("SVT_LOG", "1")  # The video encoder would print its settings for each video.
    datasets.disable_progress_bars()
    staging = partial_path(folder / "episode")
    try:
        dataset = _resumed(folder, staging) if (folder / INFO).exists() else _created(staging, rig, fps)
        try:
            for observation, action in frames:
                frame = build_dataset_frame(dataset.features, observation, "observation")
                dataset.add_frame(frame | build_dataset_frame(dataset.features, action, "action") | {"task": task})
            dataset.save_episode(parallel_encoding=False)
        finally:
            dataset.finalize()
        # The metadata follows the files that it names, and the count of episodes comes last.
        written = [path.relative_to(staging) for path in staging.rglob("*") if path.is_file()]
        for name in sorted(written, key=lambda name: (name == INFO, name.parts[0] == "meta")):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (staging / name).replace(folder / name)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _created(root: Path, rig: Rig, fps: int) -> Any:
    joints = dict.fromkeys(KEYS, float)
    cameras = {camera.key: (camera.height, camera.width, 3) for camera in rig.cameras.both}
    features = hw_to_dataset_features(joints, "action") | hw_to_dataset_features(joints | cameras, "observation")
    return LeRobotDataset.create(_REPO_ID, fps, features, root, SO101Follower.name, video_backend="pyav")


def _resumed(folder: Path, root: Path) -> Any:
    for path in [*folder.glob("meta/*.*"), max(folder.glob("meta/episodes/*/*.parquet"))]:
        (copy := root / path.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)
    return LeRobotDataset.resume(_REPO_ID, root, video_backend="pyav")
