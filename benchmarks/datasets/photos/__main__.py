"""`python -m benchmarks.datasets.photos`: train a fixed detector on rendered piles, and score it on photographs."""

import json
import os
import shlex
import statistics
from pathlib import Path
from typing import Any

import tyro

from benchmarks import commands
from benchmarks.datasets.photos.scoring import average_precision, class_names
from benchmarks.datasets.photos.training import read_examples, train
from common.errors import UserError, reporting_errors

_SCENES = 150


def measure(
    photos: str = f"{commands.DATA}/photos",
    dataset: Path | None = None,
    seeds: tuple[int, ...] = (0, 1),
    steps: int = 800,
    out: Path = commands.OUT,
) -> None:
    """Print the average precision for each seed. One takes about 9 CPU-minutes, and the images about 7.

    Args:
        photos: A folder with images/, their COCO boxes in labels.json, and the objects' models in objects/.
        dataset: A dataset of those objects. By default, 150 piles are generated and rendered with default settings.
        seeds: Of the detector's training. The dataset is the same for all.
        steps: Batches of 12 crops.
        out: Where clutter_photos.json goes, and the default dataset.
    """
    folder = Path(os.path.expandvars(photos))
    if not (folder / "labels.json").is_file():
        raise UserError(f"{folder} has no labels.json; set TABLETOP_REFERENCE_DATA, or pass --photos")
    if dataset is None:
        dataset = out / "photos/dataset"
        objects, scenes, target = (
            shlex.quote(str(path)) for path in (folder / "objects", out / "photos/scenes", dataset)
        )
        commands.run_module(
            f"cluttergen.generate --objects {objects} --arrangement pile --count {_SCENES} --out {scenes}"
        )
        commands.run_module(f"cluttergen.render {scenes} --out {target}")
    names = class_names(folder)
    if not (examples := read_examples(dataset, names)):
        raise UserError(f"{dataset} has no training image of any of {', '.join(names)}; render those objects")
    result: dict[str, Any] = {"command": "python -m benchmarks.datasets.photos"} | commands.provenance()
    result |= {"images": len(examples), "steps": steps}
    result["seeds"] = {seed: average_precision(train(examples, len(names), steps, seed), folder) for seed in seeds}
    result["ap50"] = statistics.mean(scores["ap50"] for scores in result["seeds"].values())
    commands.keep_result(out / "clutter_photos.json", folder.name, result)
    print(json.dumps(result, indent=1))


if __name__ == "__main__":
    with reporting_errors():
        tyro.cli(measure)
