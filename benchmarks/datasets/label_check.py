"""Checks a BOP dataset from its files alone, with Open3D's ray caster. It shares no code with the renderer."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import open3d
from PIL import Image


class Agreement(NamedTuple):
    """Of one object in one view, between its labels and its model drawn again from the written pose and camera."""

    iou: float
    depth_error_mm: float
    """The largest over its visible pixels."""
    pixels: int
    pixels_off: int
    """Of those visible pixels, the ones whose depth is more than 2 mm off."""


def check_labels(dataset: Path, scenes: int | None = None) -> list[Agreement]:
    """For each object whose mask or model is in the picture, in the first `scenes` scenes."""
    casters, results = dict[int, Any](), []
    for path in dataset.glob("models/obj_*.ply"):
        casters[int(path.stem[4:])] = caster = open3d.t.geometry.RaycastingScene(nthreads=1)
        mesh = open3d.io.read_triangle_mesh(path)
        caster.add_triangles(open3d.t.geometry.TriangleMesh.from_legacy(mesh))
    for scene in sorted(dataset.glob("train/*"))[:scenes]:
        cameras, poses = (json.loads((scene / f"scene_{name}.json").read_text()) for name in ("camera", "gt"))
        for view, camera in cameras.items():
            depth_mm = _read(scene / f"depth/{int(view):06d}.png") * camera["depth_scale"]
            rows, columns = np.indices(depth_mm.shape)
            rays = np.dstack([columns, rows, np.ones_like(rows)]) @ np.linalg.inv(np.reshape(camera["cam_K"], (3, 3))).T
            for index, pose in enumerate(poses[view]):
                turn = np.reshape(pose["cam_R_m2c"], (3, 3))
                in_model = np.empty((*depth_mm.shape, 6), np.float32)
                in_model[..., :3], in_model[..., 3:] = -turn.T @ pose["cam_t_m2c"], rays @ turn
                z_mm = casters[pose["obj_id"]].cast_rays(in_model, nthreads=1)["t_hit"].numpy()
                name, drawn = f"{int(view):06d}_{index:06d}.png", np.isfinite(z_mm)
                mask, visible = (_read(scene / kind / name) > 0 for kind in ("mask", "mask_visib"))
                if (mask | drawn).any():
                    iou, errors_mm = (
                        (mask & drawn).sum() / (mask | drawn).sum(),
                        np.abs(z_mm - depth_mm)[visible & drawn],
                    )
                    results.append(Agreement(iou, errors_mm.max(initial=0), len(errors_mm), (errors_mm > 2).sum()))
    return results


def _read(path: Path) -> np.ndarray:
    with Image.open(path) as image:
        return np.array(image)
