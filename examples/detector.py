"""Train a small detector on a dataset from `cluttergen.render`, and draw what it finds in photographs.

The network is the CenterNet of the benchmark on real photographs, so run this from the checkout.
"""

import json
from pathlib import Path

import numpy as np
import torch
import tyro
from PIL import Image, ImageDraw, ImageOps

from benchmarks.datasets.photos import scoring, training
from benchmarks.datasets.photos.detector import Detector
from common.errors import UserError, reporting_errors


def train(dataset: Path, out: Path, steps: int = 800) -> None:
    """Train on the dataset's `train` split, in batches of 12 crops, and save the weights to the file `out`."""
    if not (models := dataset / "models/models_info.json").is_file():
        raise UserError(f"{dataset} is not a dataset; make one with cluttergen.render")
    names = sorted({model["name"] for model in json.loads(models.read_bytes()).values()})
    examples = training.read_examples(dataset, names)
    print(f"Training on {len(examples)} images of {', '.join(names)}.")
    out.parent.mkdir(parents=True, exist_ok=True)
    detector = training.train(examples, len(names), steps, seed=0)
    torch.save({"names": names, "weights": detector.state_dict()}, out)
    print(f"The detector is in {out}.")


def detect(weights: Path, photos: Path, out: Path, size: int = 512, min_score: float = 0.3) -> None:
    """Draw boxes on the images in the folder `photos`. Each is first scaled to fit `size` × `size` pixels."""
    paths = sorted(path for path in photos.glob("*") if path.suffix.lower() in (".jpg", ".jpeg", ".png"))
    if not paths:
        raise UserError(f"{photos} has no JPEG or PNG images; name a folder that has")
    saved = torch.load(weights)
    detector = Detector(len(saved["names"])).eval()
    detector.load_state_dict(saved["weights"])
    out.mkdir(parents=True, exist_ok=True)
    for path in paths:
        image = ImageOps.contain(ImageOps.exif_transpose(Image.open(path)).convert("RGB"), (size, size))
        labels, scores, boxes = (column.tolist() for column in scoring.detect(detector, np.asarray(image)))
        pen = ImageDraw.Draw(image)
        for label, score, (left, top, width, height) in zip(labels, scores, boxes, strict=True):
            if score >= min_score:
                pen.rectangle((left, top, left + width, top + height), outline="lime", width=2)
                pen.text((left + 3, top + 2), f"{saved['names'][label]} {score:.2f}", stroke_width=2, stroke_fill=0)
        image.save(out / f"{path.name}.boxes.jpg")
    print(f"{len(paths)} images with their boxes are in {out}.")


if __name__ == "__main__":
    with reporting_errors():
        tyro.extras.subcommand_cli_from_dict({"train": train, "detect": detect})
