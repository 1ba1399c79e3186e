"""A BOP dataset's images and visible boxes again, laid out as Ultralytics' YOLO reads them."""

import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

import yaml

from cluttergen.formats.datasets import bop
from common.storage.files import atomic_write, make_folder


def add_scene(scene: Path, classes: Mapping[int, int], width: int, height: int) -> None:
    """Link a scene's images into images/SPLIT, and write labels/SPLIT, unless they are newer than the scene.

    `classes` gives the class of each obj_id.
    """
    images, labels = (make_folder(scene.parents[1] / kind / scene.parent.name) for kind in ("images", "labels"))
    first = labels / f"{scene.name}_000000.txt"
    if first.exists() and first.stat().st_mtime >= (scene / "scene_gt.json").stat().st_mtime:
        return
    # The first view's labels are written last, and so mark the scene as done.
    for view, objects in sorted(bop.read_objects(scene).items(), reverse=True):
        source = bop.rgb_path(scene, view)
        (image := images / f"{scene.name}_{source.name}").unlink(missing_ok=True)
        try:
            image.hardlink_to(source)
        except OSError:  # Some file systems have no links.
            shutil.copyfile(source, image)
        lines = []
        for pose, visibility in objects:
            if visibility.visib_fract >= bop.LEAST_VISIBLE_SHARE:
                if pose.obj_id not in classes:
                    raise bop.edited(scene / "scene_gt.json", f"no model has the id {pose.obj_id}")
                left, top, wide, high = visibility.bbox_visib
                across, down = (wide + 1) / width, (high + 1) / height
                box = left / width + across / 2, top / height + down / 2, across, down
                lines.append(" ".join([str(classes[pose.obj_id]), *(f"{value:.6f}" for value in box)]) + "\n")
        with atomic_write(labels / f"{image.stem}.txt") as temporary:
            temporary.write_text("".join(lines))


def data_yaml(path: Path, splits: Iterable[str], names: list[str]) -> bytes:
    """The file's new content. What its user has added stays, and so does a split that they point elsewhere.

    The format requires `train` and `val`, so it names both even if one is missing.
    """
    try:
        content = dict(yaml.safe_load(path.read_bytes())) if path.exists() else {}
    except (yaml.YAMLError, TypeError, ValueError) as error:
        raise bop.edited(path, " ".join(str(error).split())) from None
    folders: dict[str, list[str]] = {}
    for split in splits:
        role = next((role for role in ("train", "val", "test") if split.startswith(role)), f"split_{split}")
        folders.setdefault(role, []).append(f"images/{split}")
    for role, paths in ({"train": ["images/train"], "val": ["images/val"]} | folders).items():
        stated = content.get(role) or []
        if all(each in (*paths, f"images/{role}") for each in (stated if isinstance(stated, list) else [stated])):
            content[role] = paths[0] if len(paths) == 1 else paths
    return yaml.safe_dump(content | {"names": dict(enumerate(names))}, allow_unicode=True, encoding="utf-8")
