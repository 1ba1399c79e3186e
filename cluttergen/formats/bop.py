"""The files of a BOP dataset, with COCO annotations. Lengths are in millimetres."""

import io
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from scipy.spatial.distance import cdist

from cluttergen.assets.poses import Pose
from cluttergen.assets.simplification import hull_vertices
from cluttergen.formats.grey_png import grey_png
from cluttergen.graphics.atlas import texture_atlas
from cluttergen.graphics.camera import Camera
from cluttergen.graphics.renderer import Silhouette, View
from cluttergen.graphics.visual_mesh import VisualMesh, encode

DEPTH_SCALE = 0.2
"""Millimetres for each step of a depth image, which so reaches 13 m."""
_IGNORED_BELOW = 0.1
_NO_BOX = [-1] * 4


class Instance(NamedTuple):
    obj_id: int
    world_from_model: Pose


def camera_info(lens: Camera) -> dict[str, float]:
    (fx, _, cx), (_, fy, cy), _ = lens.intrinsics.tolist()
    size = {"width": lens.width, "height": lens.height}
    return {"fx": fx, "fy": fy, "cx": cx, "cy": cy, **size, "depth_scale": DEPTH_SCALE}


def model_origin(look: VisualMesh) -> np.ndarray:
    """A model is centred on its bounding box. This is where, in metres in the source's frame."""
    vertices = look.vertices.astype(float)
    return (vertices.min(0) + vertices.max(0)) / 2


def model_info(name: str, look: VisualMesh) -> dict[str, Any]:
    vertices = look.vertices.astype(float)
    sizes, hull = 1000 * np.ptp(vertices, axis=0), 1000 * hull_vertices(vertices)
    figures = {"diameter": max(cdist(block, hull).max() for block in np.array_split(hull, len(hull) // 256 + 1))}
    for prefix, values in (("min", -sizes / 2), ("size", sizes)):
        figures |= {f"{prefix}_{axis}": value for axis, value in zip("xyz", values, strict=True)}
    return {key: round(float(value), 4) for key, value in figures.items()} | {"name": name}


def model_files(obj_id: int, look: VisualMesh) -> dict[str, bytes]:
    """The PLY, after its texture if it has one. It is ASCII, which every version of bop_toolkit reads."""
    stem, files, parts = f"obj_{obj_id:06d}", {}, look.parts
    header = ["ply", "format ascii 1.0"]
    if any(part.texture for part in parts):
        image, paints = texture_atlas(look)
        files[f"{stem}.png"], properties, layout = encode(image, "png"), ["float texture_u", "float texture_v"], "%.6f"
        header.append(f"comment TextureFile {stem}.png")
    else:
        paints = np.vstack([255 * part.vertex_colours for part in parts]).round()
        properties, layout = ["uchar red", "uchar green", "uchar blue"], "%d"
    vertices = 1000 * (look.vertices - model_origin(look))
    starts = np.cumsum([0] + [len(part.vertices) for part in parts])
    faces = np.vstack([part.faces + start for part, start in zip(parts, starts, strict=False)])
    header += [f"element vertex {len(vertices)}"]
    header += [f"property float {name}" for name in ("x", "y", "z", "nx", "ny", "nz")]
    header += [f"property {name}" for name in properties]
    header += [f"element face {len(faces)}", "property list uchar int vertex_indices", "end_header"]
    rows, content = np.hstack([vertices, np.vstack([part.normals for part in parts]), paints]), io.BytesIO()
    np.savetxt(content, rows, ["%.4f"] * 6 + [layout] * len(properties), header="\n".join(header), comments="")
    np.savetxt(content, faces, "3 %d %d %d")
    return files | {f"{stem}.ply": content.getvalue()}


def write_scene(folder: Path, views: Iterable[View], instances: Sequence[Instance], names: Sequence[str]) -> None:
    """Write the images and the labels of one scene. `names` are those of all the dataset's models, by id."""
    for kind in ("rgb", "depth", "mask", "mask_visib"):
        (folder / kind).mkdir(parents=True)
    cameras, poses, infos, images = {}, {}, dict[int, list[dict]](), []
    annotations: list[dict[str, Any]] = []
    for number, view in enumerate(views):
        camera, file_name = view.camera, f"rgb/{number:06d}.jpg"
        size = {"width": camera.width, "height": camera.height}
        depth = np.rint(view.depth_m * (1000 / DEPTH_SCALE))
        depth = np.where(depth < 2**16, depth, 0).astype(np.uint16)
        Image.fromarray(view.rgb).save(folder / file_name, quality=95, subsampling=0)
        (folder / f"depth/{number:06d}.png").write_bytes(grey_png(depth))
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
                (folder / f"{kind}/{number:06d}_{index:06d}.png").write_bytes(grey_png(pixels.view(np.uint8) * 255))
            infos[number].append(info := _visibility(whole, mask, visible, depth))
            if info["px_count_visib"]:
                identity = {"id": len(annotations) + 1, "image_id": number, "category_id": instance.obj_id}
                annotations.append(identity | _annotation(mask, visible, info) | size)
    coco = {
        "info": {"description": "Simulated scenes, rendered by cluttergen"},
        "licenses": [],
        "categories": [{"id": id_, "name": name, "supercategory": "object"} for id_, name in enumerate(names, 1)],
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
    mask, (left, top, window) = np.zeros((camera.height, camera.width), bool), whole
    target = mask[max(top, 0) : max(top + window.shape[0], 0), max(left, 0) : max(left + window.shape[1], 0)]
    target[:] = window[max(-top, 0) :, max(-left, 0) :][: target.shape[0], : target.shape[1]]
    return mask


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
        "ignore": info["visib_fract"] < _IGNORED_BELOW,
    }


def _box(mask: np.ndarray, left: int = 0, top: int = 0) -> list[int]:
    (x0, x1), (y0, y1) = (np.flatnonzero(mask.any(axis))[[0, -1]].tolist() for axis in range(2))
    return [left + x0, top + y0, x1 - x0, y1 - y0]
