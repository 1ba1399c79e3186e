"""Training the detector on crops of a BOP dataset. Like the detector, this is fixed."""

import json
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from pycocotools import mask as run_lengths
from torch import Tensor
from torch.nn.functional import logsigmoid

from benchmarks.datasets.photos.detector import STRIDE, Detector

GREY = 114
_CROP_PX, _BATCH = 192, 12
_CELLS = _CROP_PX // STRIDE
_OBJECT_PX = 32, 112
"""A crop's scale gives the median object of its image a size in this range."""


class Example(NamedTuple):
    image: Path
    classes: np.ndarray
    boxes: np.ndarray
    """[n, 4]: left, top, right and bottom of each object's visible part."""


def read_examples(dataset: Path, names: list[str]) -> list[Example]:
    """The training images that show any of the named objects. A model's name may have more words after the class's."""
    examples = []
    for path in sorted(dataset.glob("train*/*/scene_gt_coco.json")):
        coco, classes = json.loads(path.read_bytes()), dict[int, int]()
        for index, name in enumerate(names):
            classes |= {each["id"]: index for each in coco["categories"] if f"{each['name']}_".startswith(f"{name}_")}
        usable = [each for each in coco["annotations"] if each["category_id"] in classes and not each["ignore"]]
        for image in coco["images"]:
            if own := [each for each in usable if each["image_id"] == image["id"]]:
                masks = run_lengths.frPyObjects([each["segmentation"] for each in own], image["height"], image["width"])
                boxes = run_lengths.toBbox(masks)
                boxes[:, 2:] += boxes[:, :2]
                labels = np.array([classes[each["category_id"]] for each in own])
                examples.append(Example(path.parent / image["file_name"], labels, boxes))
    return examples


def train(examples: list[Example], classes: int, steps: int, seed: int) -> Detector:
    torch.manual_seed(seed)
    rng, detector = np.random.default_rng(seed), Detector(classes)
    detector.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimizer = torch.optim.AdamW(detector.parameter_groups(), weight_decay=0.01)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, [1.5e-3, 4e-3], total_steps=steps, pct_start=0.1)
    for _ in range(steps):
        crops = [_random_crop(examples[row], classes, rng) for row in rng.integers(len(examples), size=_BATCH)]
        images, *targets = (torch.from_numpy(np.stack(column)) for column in zip(*crops, strict=True))
        optimizer.zero_grad()
        _loss(*detector(images), *targets).backward()
        optimizer.step()
        schedule.step()
    return detector.eval()


def _loss(logits: Tensor, distances: Tensor, heat: Tensor, true_distances: Tensor, weights: Tensor) -> Tensor:
    """CenterNet's focal loss, and an L1 loss on the logarithms of the distances, for each object."""
    chances, is_centre = logits.sigmoid(), heat == 1
    at_centres = (1 - chances) ** 2 * logsigmoid(logits)
    elsewhere = (1 - heat) ** 4 * chances**2 * logsigmoid(-logits)
    focal = -torch.where(is_centre, at_centres, elsewhere)
    box_errors = (distances.log() - true_distances.log()).abs().sum(1)
    return (focal.sum() + (box_errors * weights).sum()) / is_centre.sum().clamp(min=1)


def _random_crop(example: Example, classes: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """A square near one of the objects, at a random scale and brightness, with its targets."""
    sizes = example.boxes[:, 2:] - example.boxes[:, :2]
    scale = np.exp(rng.uniform(*np.log(_OBJECT_PX))) / np.median(np.sqrt(sizes.prod(1)))
    image = read_rgb(example.image, min(scale, 1))
    centre = rng.choice(example.boxes).reshape(2, 2).mean(0) * scale
    shift = _CROP_PX / 2 - centre + rng.uniform(-0.45, 0.45, 2) * _CROP_PX
    crop = cv2.warpAffine(
        image, np.column_stack([max(scale, 1) * np.eye(2), shift]), (_CROP_PX,) * 2, borderValue=(GREY,) * 3
    )
    crop = np.clip(crop * rng.uniform(0.75, 1.25), 0, 255).astype(np.uint8)
    largest_first = np.argsort(-sizes.prod(1), kind="stable")
    in_cells = (example.boxes[largest_first] * scale + np.tile(shift, 2)) / STRIDE
    return crop, *_targets(example.classes[largest_first], in_cells, classes)


def read_rgb(path: Path, scale: float) -> np.ndarray:
    image = np.asarray(cv2.imread(str(path), cv2.IMREAD_COLOR_RGB))
    return cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


def _targets(labels: np.ndarray, boxes: np.ndarray, classes: int) -> tuple[np.ndarray, ...]:
    """A Gaussian on each box's centre, and near it the distances to the box's sides, with weights that sum to 1."""
    heat, distances = np.zeros((classes, _CELLS, _CELLS), np.float32), np.ones((4, _CELLS, _CELLS), np.float32)
    weights, (rows, columns) = np.zeros((_CELLS, _CELLS), np.float32), np.indices((_CELLS, _CELLS)) + 0.5
    for label, box in zip(labels, boxes, strict=True):
        left, top, right, bottom = box.clip(0, _CELLS)
        width, height = right - left, bottom - top
        if min(width, height) <= 1 or width * height <= 0.3 * (box[2] - box[0]) * (box[3] - box[1]):
            continue
        across, down = columns - ((left + right) // 2 + 0.5), rows - ((top + bottom) // 2 + 0.5)
        gaussian = np.exp(-18 * ((across / width) ** 2 + (down / height) ** 2))
        heat[label], is_near = np.maximum(heat[label], gaussian), gaussian > 0.2
        distances[:, is_near] = np.maximum([columns - left, rows - top, right - columns, bottom - rows], 0.1)[
            :, is_near
        ]
        weights[is_near] = gaussian[is_near] / gaussian[is_near].sum()
    return heat, distances, weights
