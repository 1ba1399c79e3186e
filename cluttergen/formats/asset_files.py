"""The files beside the scenes that describe their objects."""

import os
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import pybullet
from scipy.spatial.transform import Rotation

from cluttergen.assets.object_asset import ObjectAsset, contact_xml
from cluttergen.assets.poses import Pose
from cluttergen.assets.sources import convex_hull
from common.geometry.meshes import obj_bytes

_URDF = """<robot name="object"><link name="body">{contact}
<inertial><origin {origin}/><mass value="{mass}"/>
<inertia ixx="{0:.3e}" iyy="{1:.3e}" izz="{2:.3e}" ixy="0" ixz="0" iyz="0"/></inertial>
<visual><origin {origin}/><geometry><mesh filename="visual.obj"/></geometry>
<material name="colour"><color rgba="{colour} 1"/></material></visual>
<collision><origin {origin}/><geometry><mesh filename="collision.obj"/></geometry></collision>
</link></robot>
"""


@dataclass(frozen=True)
class AssetFiles:
    """How scene files refer to an item. Paths are relative to the scenes."""

    folder: PurePosixPath
    """Where its meshes are written, in its body frame."""
    source: str
    scale: float
    joints: dict[str, float]
    body_from_source: Pose


def locate_assets(items: list[ObjectAsset], out: Path) -> dict[ObjectAsset, AssetFiles]:
    """Scenes refer to a user's own URDF where PyBullet loads it rightly. Any other object gets one beside them."""
    asset_files = {}
    for index, item in enumerate(items):
        # PyBullet misreads paths that are not ASCII. The index already tells box.obj from box.stl.
        name = re.sub(r"[^A-Za-z0-9-]+", "_", re.sub(r"(?i)\.(obj|stl|ply|glb|urdf)$", "", item.name))
        folder = PurePosixPath("objects", f"{index}_{name[:40]}")
        tilt = Rotation.from_matrix(item.body_from_source)
        pose = Pose(tuple(tilt.apply(-item.centre_of_mass_m)), tuple(tilt.as_quat()))
        if item.source_urdf is not None and Path(item.source_urdf).is_file():
            relative = Path(os.path.relpath(Path(item.source_urdf).resolve(), out.resolve())).as_posix()
            asset_files[item] = AssetFiles(folder, relative, item.scale, item.joints, pose)
        else:
            asset_files[item] = AssetFiles(folder, str(folder / "model.urdf"), 1.0, {}, pose)
    return asset_files


def asset_contents(item: ObjectAsset, asset: AssetFiles) -> dict[str, bytes]:
    """The files of an item's folder, by name."""
    files = {"visual.obj": obj_bytes([item.visual])}
    if asset.source == str(asset.folder / "model.urdf"):
        files["collision.obj"] = obj_bytes([convex_hull(hull) for hull in item.source_hulls])
        angles = pybullet.getEulerFromQuaternion(Rotation.from_matrix(item.body_from_source).inv().as_quat())
        origin, contact = f'xyz="{words(item.centre_of_mass_m)}" rpy="{words(angles)}"', contact_xml(item.friction)
        files["model.urdf"] = _URDF.format(
            *item.box_inertia, origin=origin, mass=item.mass_kg, colour=words(item.colour), contact=contact
        ).encode()
    return files


def words(numbers: Any) -> str:
    return " ".join(f"{number:.7g}" for number in numbers)
