"""Scene files: writing them, and loading one into PyBullet."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pybullet
from scipy.spatial.transform import Rotation

from cluttergen.assets.object_asset import ObjectAsset
from cluttergen.assets.poses import AT_ORIGIN, Pose
from cluttergen.assets.resting import set_joints
from cluttergen.assets.sources import convex_hull
from cluttergen.task.region import Scene
from common.errors import UserError
from common.geometry.meshes import obj_bytes
from common.storage.files import atomic_write, make_folder
from common.storage.migrations import Migration, migrate

MIGRATIONS: list[Migration] = []
FORMAT = len(MIGRATIONS) + 1

_URDF = """<robot name="object"><link name="body">
<inertial><origin {origin}/><mass value="{mass}"/>
<inertia ixx="{0:.3e}" iyy="{1:.3e}" izz="{2:.3e}" ixy="0" ixz="0" iyz="0"/></inertial>
<visual><origin {origin}/><geometry><mesh filename="visual.obj"/></geometry>
<material name="colour"><color rgba="{colour} 1"/></material></visual>
<collision><origin {origin}/><geometry><mesh filename="collision.obj"/></geometry></collision>
</link></robot>
"""


@dataclass(frozen=True)
class AssetFiles:
    """How scene files refer to an item."""

    folder: Path
    """Where its meshes are written, in its body frame."""
    source: str
    """Relative to the scenes."""
    scale: float
    joints: dict[str, float]
    body_from_source: Pose


class LoadedScene(NamedTuple):
    """PyBullet's body ids."""

    support: int
    objects: list[int]


def write_assets(items: list[ObjectAsset], out: Path) -> dict[ObjectAsset, AssetFiles]:
    """Scenes refer to a user's own URDF where PyBullet can load it. Any other object gets one beside the scenes."""
    asset_files = {}
    for index, item in enumerate(items):
        # PyBullet misreads paths that are not ASCII.
        folder = make_folder(out / "objects" / f"{index}_{re.sub(r'[^A-Za-z0-9-]+', '_', item.name)[:40]}")
        (folder / "visual.obj").write_bytes(obj_bytes([item.visual]))
        tilt = Rotation.from_matrix(item.body_from_source)
        if item.source_urdf is not None and Path(item.source_urdf).is_file():
            source, scale, joints = Path(item.source_urdf), item.scale, item.joints
        else:
            source, scale, joints = folder / "model.urdf", 1.0, {}
            (folder / "collision.obj").write_bytes(obj_bytes([convex_hull(hull) for hull in item.source_hulls]))
            angles = pybullet.getEulerFromQuaternion(tilt.inv().as_quat())
            origin = f'xyz="{words(item.centre_of_mass_m)}" rpy="{words(angles)}"'
            source.write_text(
                _URDF.format(*item.box_inertia, origin=origin, mass=item.mass_kg, colour=words(item.colour))
            )
        relative = Path(os.path.relpath(source.resolve(), out.resolve())).as_posix()
        pose = Pose(tuple(tilt.apply(-item.centre_of_mass_m)), tuple(tilt.as_quat()))
        asset_files[item] = AssetFiles(folder, relative, scale, joints, pose)
    return asset_files


def write_scene(path: Path, seed: int, scene: Scene, asset_files: dict[ObjectAsset, AssetFiles]) -> None:
    def entry(item: ObjectAsset, world_from_body: Pose) -> dict[str, Any]:
        asset = asset_files[item]
        pose = world_from_body.then(asset.body_from_source)
        return {
            "name": item.name,
            "source": asset.source,
            "scale": asset.scale,
            "position": [round(value, 7) for value in pose.position],
            "quaternion_xyzw": [round(value, 9) for value in pose.quaternion_xyzw],
            "joints": asset.joints,
        }

    half_extents, shape = scene.support.half_extents, scene.support.shape
    box = {"half_extents": half_extents, "position": [0.0, 0.0, half_extents[2]]}
    content = {
        "format": FORMAT,
        "seed": seed,
        "support": box if shape is None else entry(shape, AT_ORIGIN),
        "objects": [entry(*placement) for placement in scene.placed],
    }
    with atomic_write(path) as temporary:
        temporary.write_text(json.dumps(content) + "\n", encoding="utf-8")


def load_scene(path: str | Path, physics_client_id: int = 0) -> LoadedScene:
    """Add a scene's support and objects to a PyBullet world that is already connected."""
    path, world = Path(path), {"physicsClientId": physics_client_id}
    content = _read(path)

    def load(entry: dict[str, Any], fixed: bool = False) -> int:
        if "source" not in entry:
            box = pybullet.createCollisionShape(pybullet.GEOM_BOX, halfExtents=entry["half_extents"], **world)
            return pybullet.createMultiBody(0, box, basePosition=entry["position"], **world)
        source, pose = str(path.parent / entry["source"]), (entry["position"], entry["quaternion_xyzw"])
        body = pybullet.loadURDF(source, *pose, useFixedBase=fixed, globalScaling=entry["scale"], **world)
        set_joints(physics_client_id, body, entry["joints"])
        return body

    return LoadedScene(load(content["support"], fixed=True), [load(entry) for entry in content["objects"]])


def words(numbers: Any) -> str:
    return " ".join(f"{number:.7g}" for number in numbers)


def _read(path: Path) -> dict[str, Any]:
    try:
        content = migrate(path, json.loads(path.read_bytes()), MIGRATIONS)
        entries = [content["support"], *content["objects"]]
        sources = [path.parent / entry["source"] for entry in entries if "half_extents" not in entry]
    except UserError:
        raise
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"cannot read the scene {path} ({error}); name a scene_*.json that generate wrote") from error
    for source in sources:
        if not source.is_file():
            raise UserError(f"{path} needs {source}, which is missing; move scenes and their objects together")
    return content
