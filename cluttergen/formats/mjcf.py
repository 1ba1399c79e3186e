"""MuJoCo's MJCF."""

import re
from collections.abc import Callable
from xml.etree import ElementTree

import numpy as np

from cluttergen.assets import supports
from cluttergen.assets.object_asset import ObjectAsset
from cluttergen.assets.physics import DEFAULT_FRICTION, GRAVITY
from cluttergen.assets.poses import Pose
from cluttergen.assets.sources import Friction, principal_axes
from cluttergen.formats.asset_files import AssetFiles, words
from cluttergen.formats.colliders import Colliders
from cluttergen.formats.visual_files import detailed_parts, part_files
from cluttergen.graphics.visual_mesh import VisualMesh, encode
from cluttergen.task.region import Scene
from common.geometry.meshes import obj_bytes

_NOT_XML = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")
_NO_CREEP, _STIFF = {"cone": "elliptic", "impratio": "10"}, {"solref": "0.005 1"}
"""With MuJoCo's default soft contacts, objects that lean on each other slide off within a second or two."""
_VISUAL_ONLY = {"contype": "0", "conaffinity": "0"}


def mjcf_files(item: ObjectAsset, visual: VisualMesh, colliders: Colliders) -> dict[str, bytes]:
    """More files for an item's folder. MuJoCo makes one hull of a mesh file, and reads no JPEG."""
    parts = detailed_parts(item, visual)
    files = {f"{colliders.name}_{index}.obj": obj_bytes([hull]) for index, hull in enumerate(colliders.hulls(item))}
    for stem, part in parts.items():
        if part.texture and part.image_format != "png":
            files[f"{stem}.png"] = encode(part.image(), "png")
    return files | part_files(parts)


def mjcf_bytes(
    title: str,
    scene: Scene,
    colliders: Colliders,
    asset_files: dict[ObjectAsset, AssetFiles],
    visual_of: Callable[[ObjectAsset], VisualMesh],
) -> bytes:
    """Each object is one free body, with the shapes that the scene was judged on."""
    root, add = ElementTree.Element("mujoco", model=title), ElementTree.SubElement
    # With one contact point for a pair of meshes, a flat base would rock.
    add(add(root, "option", _NO_CREEP, gravity=words((0, 0, -GRAVITY))), "flag", multiccd="enable")
    add(add(root, "default"), "geom", _STIFF)
    meshes, world, declared = add(root, "asset"), add(root, "worldbody"), set()
    add(world, "light", pos="0 0 3")
    add(world, "geom", _friction({}, is_support=True), name="floor", type="plane", size="3 3 0.1")

    def add_shapes(body: ElementTree.Element, item: ObjectAsset) -> None:
        shapes = {
            f"{colliders.name}_{index}": {"group": "3"} | _friction(friction, is_support=body is world)
            for index, friction in enumerate(item.hull_frictions(colliders.physics))
        }
        asset, parts = asset_files[item], detailed_parts(item, visual_of(item))
        for stem, part in parts.items():
            material = {"material": str(asset.folder / stem)} if part.texture else {"rgba": words((*part.colour, 1))}
            shapes[stem] = _VISUAL_ONLY | material | _placing(item.source_pose)
        if not parts:
            shapes["visual"] = _VISUAL_ONLY | {"rgba": words((*item.colour, 1))}
        for shape, attributes in shapes.items():
            name = str(asset.folder / shape)
            if name not in declared:
                declared.add(name)
                add(meshes, "mesh", name=name, file=f"{name}.obj", inertia="shell")
                if "material" in attributes:
                    add(meshes, "texture", name=name, type="2d", file=f"{name}.png")
                    add(meshes, "material", name=name, texture=name)
            add(body, "geom", attributes, type="mesh", mesh=name)

    if scene.support.shape is None:
        table = {"size": words(scene.support.half_extents), "pos": words((0, 0, scene.support.half_extents[2]))}
        table |= _friction({}, is_support=True)
        add(world, "geom", table, name="table", type="box", rgba=words((*supports.COLOUR, 1)))
    else:
        add_shapes(world, scene.support.shape)
    for index, (item, pose) in enumerate(scene.placed):
        body = add(world, "body", {"name": _NOT_XML.sub("\ufffd", f"{index}_{item.name}")} | _placing(pose))
        add(body, "freejoint")
        moments, axes = principal_axes(item.inertia)
        frame = _placing(Pose((0, 0, 0), tuple(axes)))
        add(body, "inertial", frame, mass=f"{item.mass_kg:.6g}", diaginertia=words(moments))
        add_shapes(body, item)
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="utf-8")


def _friction(friction: Friction, is_support: bool) -> dict[str, str]:
    """MuJoCo takes the larger friction of two geoms, so a support that states none yields to the object's."""
    yields = {"priority": "-1"} if is_support and "lateral_friction" not in friction else {}
    sliding = friction.get("lateral_friction", DEFAULT_FRICTION)
    # In both simulators these two are lengths. MuJoCo applies them only in a contact of four or six dimensions.
    spinning, rolling = (friction.get(f"{kind}_friction", 0.0) for kind in ("spinning", "rolling"))
    if spinning or rolling:
        return {"friction": words((sliding, spinning, rolling)), "condim": "6" if rolling else "4"} | yields
    return {"friction": words([sliding])} | yields


def _placing(pose: Pose) -> dict[str, str]:
    return {"pos": words(pose.position), "quat": words(np.roll(pose.quaternion_xyzw, 1))}
