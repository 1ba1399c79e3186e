"""The images and labels of a BOP dataset's scenes, with COCO annotations. Lengths are in millimetres."""

import json
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
from PIL import Image
from pydantic import BaseModel, Field

from cluttergen.assets.poses import Pose
from cluttergen.config.json_files import read_json
from cluttergen.graphics.photographer import LabelledImage
from common.errors import UserError
from common.graphics.camera import Camera
from common.graphics.renderer import Silhouette

Matrix = Annotated[list[float], Field(min_length=9, max_length=9)]

DEPTH_SCALE = 0.2
"""Millimetres for each step of a depth image, which so reaches 13 m."""
LEAST_VISIBLE_SHARE = 0.1
"""An object of which less is visible is not to be found, and counts neither for nor against a detector."""
_NO_BOX = [-1] * 4
_QUICK_PNG: dict[str, Any] = {"compress_level": 1, "compress_type": zlib.Z_RLE}


class Instance(NamedTuple):
    obj_id: int
    world_from_model: Pose


class ModelSize(BaseModel):
    diameter: float


class ViewCamera(BaseModel):
    cam_K: Matrix


class ObjectPose(BaseModel):
    obj_id: int
    cam_R_m2c: Matrix
    cam_t_m2c: tuple[float, float, float]


class Visibility(BaseModel):
    bbox_visib: tuple[int, int, int, int]
    visib_fract: float


def edited(path: Path, fault: str) -> UserError:
    return UserError(f"cannot use {path} ({fault}); correct it, or choose another --out")


def read_objects(scene: Path) -> dict[int, list[tuple[ObjectPose, Visibility]]]:
    """By view."""
    poses = read_json(scene / "scene_gt.json", dict[int, list[ObjectPose]])
    infos = read_json(scene / "scene_gt_info.json", dict[int, list[Visibility]])
    if any(len(infos.get(view, ())) != len(objects) for view, objects in poses.items()):
        raise edited(scene / "scene_gt_info.json", "it lists other objects than scene_gt.json")
    return {view: list(zip(objects, infos.get(view, ()), strict=True)) for view, objects in poses.items()}


def rgb_path(scene: Path, view: int) -> Path:
    """Training images are many, and so are JPEG. bop_toolkit expects PNG in the splits that it evaluates on."""
    is_jpeg = scene.parent.name == "train" or scene.parent.name.endswith("_pbr")
    return scene / f"rgb/{view:06d}.{'jpg' if is_jpeg else 'png'}"


def evaluation_targets(scenes: Iterable[Path]) -> dict[str, list[dict[str, int]]]:
    """What bop_toolkit asks a method to find: by object in `bop19`, for localisation, and by image in `bop24`."""
    by_object, by_image = [], []
    for scene in scenes:
        for view, objects in read_objects(scene).items():
            image = {"scene_id": int(scene.name), "im_id": view}
            counts = Counter(pose.obj_id for pose, seen in objects if seen.visib_fract >= LEAST_VISIBLE_SHARE)
            by_object += [image | {"obj_id": obj_id, "inst_count": count} for obj_id, count in sorted(counts.items())]
            by_image.append(image)
    return {"bop19": by_object, "bop24": by_image}


def write_scene(
    folder: Path, views: Iterable[LabelledImage], instances: Sequence[Instance], names: Mapping[int, str]
) -> None:
    """Write the images and the labels of one scene, in a split's folder. `names` are of all the dataset's models."""
    for kind in ("rgb", "depth", "mask", "mask_visib"):
        (folder / kind).mkdir(parents=True)
    cameras, poses, infos, images = {}, {}, dict[int, list[dict]](), []
    annotations: list[dict[str, Any]] = []
    for number, view in enumerate(views):
        camera, file_name = view.camera, rgb_path(folder, number).relative_to(folder).as_posix()
        size = {"width": camera.width, "height": camera.height}
        depth = np.rint(view.depth_m * (1000 / DEPTH_SCALE))
        depth = np.where(depth < 2**16, depth, 0).astype(np.uint16)
        Image.fromarray(view.rgb).save(folder / file_name, quality=95, subsampling=0, **_QUICK_PNG)
        Image.fromarray(depth).save(folder / f"depth/{number:06d}.png", **_QUICK_PNG)
        cameras[number] = {"cam_K": camera.intrinsics.ravel().tolist(), "depth_scale": DEPTH_SCALE}
        cameras[number] |= _in_camera(camera, np.eye(3), np.zeros(3), "w2c")
        poses[number] = [
            {"obj_id": obj_id} | _in_camera(camera, pose.rotation, np.array(pose.position), "m2c")
            for obj_id, pose in instances
        ]
        images.append({"id": number, "file_name": file_name} | size)
        infos[number] = []
        for index, (instance, whole) in enumerate(zip(instances, view.silhouettes, strict=True)):
            mask, visible = _within_image(whole, camera), view.instances == index
            for kind, pixels in (("mask", mask), ("mask_visib", visible)):
                image = Image.fromarray(pixels.view(np.uint8) * 255)
                image.save(folder / f"{kind}/{number:06d}_{index:06d}.png", **_QUICK_PNG)
            infos[number].append(info := _visibility(whole, mask, visible, depth))
            if info["px_count_visib"]:
                identity = {"id": len(annotations) + 1, "image_id": number, "category_id": instance.obj_id}
                annotations.append(identity | _annotation(mask, visible, info) | size)
    coco = {
        "info": {"description": "Simulated scenes, rendered by cluttergen"},
        "licenses": [],
        "categories": [{"id": id_, "name": name, "supercategory": "object"} for id_, name in sorted(names.items())],
        "images": images,
        "annotations": annotations,
    }
    for name, content in (("camera", cameras), ("gt", poses), ("gt_info", infos), ("gt_coco", coco)):
        (folder / f"scene_{name}.json").write_text(json.dumps(content) + "\n", encoding="utf-8")


def _in_camera(camera: Camera, rotation: np.ndarray, position_m: np.ndarray, frames: str) -> dict[str, list[float]]:
    turn = camera.camera_from_world
    return {
        f"cam_R_{frames}": (turn @ rotation).round(9).ravel().tolist(),
        f"cam_t_{frames}": (1000 * turn @ (position_m - camera.position)).round(5).tolist(),
    }


def _within_image(whole: Silhouette, camera: Camera) -> np.ndarray:
    left, top, window = whole
    return np.asarray(Image.fromarray(window).crop((-left, -top, camera.width - left, camera.height - top))) != 0


def _visibility(whole: Silhouette, mask: np.ndarray, visible: np.ndarray, depth: np.ndarray) -> dict[str, Any]:
    count, seen = int(np.count_nonzero(whole.mask)), int(np.count_nonzero(visible))
    return {
        "bbox_obj": _box(whole.mask, whole.left, whole.top) if seen else _NO_BOX,
        "bbox_visib": _box(visible) if seen else _NO_BOX,
        "px_count_all": count,
        "px_count_valid": int(np.count_nonzero(depth[mask])),
        "px_count_visib": seen,
        "visib_fract": seen / max(count, 1),
    }


def _annotation(mask: np.ndarray, visible: np.ndarray, info: dict[str, Any]) -> dict[str, Any]:
    """As bop_toolkit has it: the box is of the whole mask, and counts both its first and its last pixel."""
    left, top, width, height = _box(mask)
    # Runs go down the columns, and begin with one of zeros.
    pixels = visible[:, left : left + width + 1].ravel("F")
    changes = np.flatnonzero(np.diff(pixels, prepend=False, append=False)) + left * len(visible)
    ends = np.union1d(changes, [visible.size])
    return {
        "iscrowd": 0,
        "area": info["px_count_visib"],
        "bbox": [left, top, width + 1, height + 1],
        "segmentation": {"counts": np.diff(ends, prepend=0).tolist(), "size": list(visible.shape)},
        "ignore": info["visib_fract"] < LEAST_VISIBLE_SHARE,
    }


def _box(mask: np.ndarray, left: int = 0, top: int = 0) -> list[int]:
    (x0, x1), (y0, y1) = (np.flatnonzero(mask.any(axis))[[0, -1]].tolist() for axis in range(2))
    return [left + x0, top + y0, x1 - x0, y1 - y0]
