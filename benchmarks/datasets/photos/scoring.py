"""COCO's average precision of the detector on a folder of photographs, which has labels.json and images/."""

import json
from pathlib import Path

import numpy as np
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torch.nn.functional import max_pool2d

from benchmarks.datasets.photos.detector import STRIDE, Detector
from benchmarks.datasets.photos.training import GREY, read_rgb
from common.cli.stdout import quiet_stdout

_OBJECT_PX = 64
"""The photographs of one width are scaled together, so that their median object has this size."""
_DETECTIONS = 100


def class_names(photos: Path) -> list[str]:
    return sorted({category["name"] for category in json.loads((photos / "labels.json").read_bytes())["categories"]})


def average_precision(detector: Detector, photos: Path) -> dict[str, float]:
    with quiet_stdout(discard=True):
        truth, detections = COCO(photos / "labels.json"), []
        ids = {category["name"]: category["id"] for category in truth.cats.values()}
        category_ids = [ids[name] for name in class_names(photos)]
        for photo in truth.imgs.values():
            peers = [each for each in truth.anns.values() if truth.imgs[each["image_id"]]["width"] == photo["width"]]
            scale = _OBJECT_PX / np.median([np.sqrt(each["bbox"][2] * each["bbox"][3]) for each in peers])
            labels, scores, boxes = detect(detector, read_rgb(photos / "images" / photo["file_name"], scale))
            detections += [
                {"image_id": photo["id"], "category_id": category_ids[label], "score": score, "bbox": box}
                for label, score, box in zip(labels.tolist(), scores.tolist(), (boxes / scale).tolist(), strict=True)
            ]
        evaluation = COCOeval(truth, truth.loadRes(detections), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return {"ap50": round(float(evaluation.stats[1]), 3), "ap": round(float(evaluation.stats[0]), 3)}


@torch.no_grad()
def detect(detector: Detector, image: np.ndarray) -> tuple[torch.Tensor, ...]:
    """The classes, scores and boxes (left, top, width, height) of the heat maps' highest peaks."""
    padding = [(0, -side % (2 * STRIDE)) for side in image.shape[:2]]
    (logits,), (distances,) = detector(torch.from_numpy(np.pad(image, [*padding, (0, 0)], constant_values=GREY))[None])
    is_peak = logits == max_pool2d(logits, 3, 1, 1)
    scores, cells = (logits.sigmoid() * is_peak).flatten().topk(_DETECTIONS)
    labels, rows, columns = torch.unravel_index(cells, logits.shape)
    before, after = distances[:, rows, columns].T.chunk(2, dim=1)
    centres = torch.stack([columns, rows], dim=1) + 0.5
    return labels, scores, STRIDE * torch.cat([centres - before, before + after], dim=1)
