"""Scene files: writing them, and loading one into PyBullet."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pybullet

from cluttergen.config import TaskConfig
from cluttergen.items import Item
from cluttergen.region import Placement
from cluttergen.sources import convex_hull
from common.errors import UserError
from common.files import make_folder, replacing
from common.meshes import obj_bytes

FORMAT = 1

_URDF = """<robot name="object"><link name="body">
<inertial><origin xyz="{centre}"/><mass value="{mass}"/>
<inertia ixx="{0:.3e}" iyy="{1:.3e}" izz="{2:.3e}" ixy="0" ixz="0" iyz="0"/></inertial>
<visual><origin xyz="{centre}"/><geometry><mesh filename="visual.obj"/></geometry>
<material name="colour"><color rgba="{colour} 1"/></material></visual>
<collision><origin xyz="{centre}"/><geometry><mesh filename="collision.obj"/></geometry></collision>
</link></robot>
"""


@dataclass(frozen=True)
class Asset:
    """How scene files refer to an item."""

    folder: Path
    """Where its meshes are written, in its body frame."""
    source: Path
    scale: float
    joints: dict[str, float]


class LoadedScene(NamedTuple):
    """PyBullet's body ids."""

    support: int
    objects: list[int]


def write_assets(pool: list[Item], out: Path) -> list[Asset]:
    """Scenes refer to a user's own URDF where PyBullet can load it. Any other object gets one beside the scenes."""
    assets = []
    for index, item in enumerate(pool):
        # PyBullet misreads paths that are not ASCII.
        folder = make_folder(out / "objects" / f"{index}_{re.sub(r'[^A-Za-z0-9-]+', '_', item.name)[:40]}")
        (folder / "visual.obj").write_bytes(obj_bytes([item.visual]))
        if item.source_urdf is not None and Path(item.source_urdf).is_file():
            assets.append(Asset(folder, Path(item.source_urdf), item.scale, item.joints))
            continue
        (folder / "collision.obj").write_bytes(obj_bytes([convex_hull(hull) for hull in item.source_hulls]))
        fields = {"centre": words(item.centre_of_mass_m), "mass": item.mass_kg, "colour": words(item.colour)}
        (folder / "model.urdf").write_text(_URDF.format(*item.box_inertia, **fields))
        assets.append(Asset(folder, folder / "model.urdf", 1.0, {}))
    return assets


def write_scene(path: Path, seed: int, task: TaskConfig, scene: list[Placement], assets: dict[Item, Asset]) -> None:
    objects = [
        {
            "name": item.name,
            "source": Path(os.path.relpath(assets[item].source.resolve(), path.parent.resolve())).as_posix(),
            "scale": assets[item].scale,
            "position": pose.apply(-item.centre_of_mass_m).round(7).tolist(),
            "quaternion_xyzw": [round(value, 9) for value in pose.quaternion_xyzw],
            "joints": assets[item].joints,
        }
        for item, pose in scene
    ]
    support = {"half_extents": task.table_half_extents, "position": [0.0, 0.0, task.table_half_extents[2]]}
    content = {"format": FORMAT, "seed": seed, "support": support, "objects": objects}
    with replacing(path) as temporary:
        temporary.write_text(json.dumps(content) + "\n", encoding="utf-8")


def load_scene(path: str | Path, physics_client_id: int = 0) -> LoadedScene:
    """Add a scene's support and objects to a PyBullet world that is already connected."""
    path, world = Path(path), {"physicsClientId": physics_client_id}
    content = _read(path)
    box = pybullet.createCollisionShape(pybullet.GEOM_BOX, halfExtents=content["support"]["half_extents"], **world)
    loaded = LoadedScene(pybullet.createMultiBody(0, box, basePosition=content["support"]["position"], **world), [])
    for entry in content["objects"]:
        pose = entry["position"], entry["quaternion_xyzw"]
        body = pybullet.loadURDF(str(path.parent / entry["source"]), *pose, globalScaling=entry["scale"], **world)
        for joint in range(pybullet.getNumJoints(body, **world)):
            name = pybullet.getJointInfo(body, joint, **world)[1].decode()
            if name in entry["joints"]:
                pybullet.resetJointState(body, joint, entry["joints"][name], **world)
        loaded.objects.append(body)
    return loaded


def words(numbers: Any) -> str:
    return " ".join(f"{number:.7g}" for number in numbers)


def _read(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
        is_newer = content["format"] > FORMAT
        sources = [] if is_newer else [path.parent / entry["source"] for entry in content["objects"]]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UserError(f"cannot read the scene {path} ({error}); name a scene_*.json that generate wrote") from error
    if is_newer:
        raise UserError(f"{path} has format {content['format']}, and this version reads {FORMAT}; upgrade tabletop-rl")
    for source in sources:
        if not source.is_file():
            raise UserError(f"{path} needs {source}, which is missing; move scenes and their objects together")
    return content
