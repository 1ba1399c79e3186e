"""The files beside the scenes that describe their objects."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pybullet
from scipy.spatial.transform import Rotation

from cluttergen.assets.object_asset import ObjectAsset, contact_xml
from cluttergen.formats.visual_files import detailed_parts, part_files
from cluttergen.graphics.visual_mesh import WHITE, VisualMesh
from common.geometry.convex_decomposition import convex_hull
from common.geometry.meshes import obj_bytes

_URDF = """<robot name="object"><link name="body">{contact}
<inertial><origin {origin}/><mass value="{mass}"/>
<inertia ixx="{0:.3e}" iyy="{3:.3e}" izz="{5:.3e}" ixy="{1:.4g}" ixz="{2:.4g}" iyz="{4:.4g}"/></inertial>
{visuals}
<collision><origin {origin}/><geometry><mesh filename="collision.obj"/></geometry></collision>
</link></robot>
"""
_VISUAL = """<visual>{origin}<geometry><mesh filename="{stem}.obj"/></geometry>
<material name="{material}"><color rgba="{colour} 1"/></material></visual>"""


@dataclass(frozen=True)
class AssetFiles:
    """How scene files refer to an item. Paths are relative to the scenes."""

    folder: PurePosixPath
    """Where its meshes are written, in its body frame."""
    source: str
    scale: float
    joints: dict[str, float]


def asset_folder(index: int, item: ObjectAsset) -> PurePosixPath:
    # PyBullet misreads paths that are not ASCII. The index already tells box.obj from box.stl.
    name = re.sub(r"[^A-Za-z0-9-]+", "_", re.sub(r"(?i)\.(obj|stl|ply|glb|urdf)$", "", item.name))
    return PurePosixPath("objects", f"{index}_{name[:40]}")


def locate_assets(items: list[ObjectAsset], out: Path) -> dict[ObjectAsset, AssetFiles]:
    """Scenes refer to a user's own URDF where PyBullet loads it rightly. Any other object gets one beside them."""
    asset_files = {}
    for index, item in enumerate(items):
        folder = asset_folder(index, item)
        if item.source_urdf is not None and Path(item.source_urdf).is_file():
            relative = Path(os.path.relpath(Path(item.source_urdf).resolve(), out.resolve())).as_posix()
            asset_files[item] = AssetFiles(folder, relative, item.scale, item.joints)
        else:
            asset_files[item] = AssetFiles(folder, str(folder / "model.urdf"), 1.0, {})
    return asset_files


def asset_contents(
    item: ObjectAsset, asset: AssetFiles, visual_of: Callable[[ObjectAsset], VisualMesh]
) -> dict[str, bytes]:
    """The files of an item's folder that a scene's JSON needs, by name."""
    files = {"visual.obj": obj_bytes([item.visual])}
    if asset.source != str(asset.folder / "model.urdf"):
        return files
    files["collision.obj"] = obj_bytes([convex_hull(hull) for hull in item.source_hulls])
    angles = pybullet.getEulerFromQuaternion(Rotation.from_matrix(item.body_from_source).inv().as_quat())
    origin, contact = f'xyz="{words(item.centre_of_mass_m)}" rpy="{words(angles)}"', contact_xml(item.friction)
    visuals = _VISUAL.format(origin=f"<origin {origin}/>", stem="visual", material="colour", colour=words(item.colour))
    if parts := detailed_parts(item, visual_of(item)):
        files |= part_files(parts)
        colours = {stem: words(WHITE if part.has_vertex_colours else part.colour) for stem, part in parts.items()}
        visuals = "\n".join(_VISUAL.format(origin="", stem=stem, material=stem, colour=colours[stem]) for stem in parts)
    inertia = item.inertia[np.triu_indices(3)]
    urdf = _URDF.format(*inertia, origin=origin, mass=item.mass_kg, visuals=visuals, contact=contact)
    return files | {"model.urdf": urdf.encode()}


def words(numbers: Any) -> str:
    return " ".join(f"{number:.7g}" for number in numbers)
