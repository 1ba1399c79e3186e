"""Scenes for other programs: GLB, PLY and MuJoCo's MJCF."""

import re
import tempfile
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import trimesh

from cluttergen.assets import supports
from cluttergen.assets.object_asset import ObjectAsset
from cluttergen.assets.physics import DEFAULT_FRICTION, GRAVITY
from cluttergen.assets.sources import Friction, convex_hull
from cluttergen.config import Physics
from cluttergen.formats.asset_files import AssetFiles, words
from cluttergen.task.region import Scene
from common.geometry.axes import Z_UP_FROM
from common.geometry.colours import srgb_to_linear
from common.geometry.meshes import obj_bytes

_NOT_XML = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")


def glb_bytes(scene: Scene) -> bytes:
    """A node for each object. glTF has y up, and linear colours."""
    content, colours = trimesh.Scene(), {}
    for index, (name, mesh, colour) in enumerate(_meshes(scene)):
        colours[f"{index}_{name}"] = [*srgb_to_linear(colour).round(6).tolist(), 1.0]
        content.add_geometry(mesh.apply_transform(Z_UP_FROM["y"].T), geom_name=f"{index}_{name}")

    def paint(tree: dict[str, Any]) -> None:
        """trimesh's own materials hold 8 bits a channel, which in linear light lose the dark colours."""
        tree["materials"] = []
        for index, mesh in enumerate(tree["meshes"]):
            mesh["primitives"][0]["material"] = index
            factors = {"baseColorFactor": colours[mesh["name"]], "metallicFactor": 0.0}
            tree["materials"].append({"pbrMetallicRoughness": factors})

    return trimesh.exchange.gltf.export_glb(content, tree_postprocessor=paint)


def ply_bytes(scene: Scene) -> bytes:
    """One mesh with vertex colours, z up."""
    import open3d  # It takes seconds to import.

    whole, vectors = open3d.geometry.TriangleMesh(), open3d.utility
    for _, mesh, colour in _meshes(scene):
        vertices, faces = vectors.Vector3dVector(np.array(mesh.vertices)), vectors.Vector3iVector(np.array(mesh.faces))
        part = open3d.geometry.TriangleMesh(vertices, faces)
        part.paint_uniform_color(colour)
        whole += part
    with tempfile.TemporaryDirectory() as folder:
        if not open3d.io.write_triangle_mesh(path := Path(folder, "scene.ply"), whole):
            raise OSError(f"could not write {path}")
        return path.read_bytes()


def mjcf_hulls(item: ObjectAsset, physics: Physics) -> dict[str, bytes]:
    """More files for an item's folder: MuJoCo makes one hull of a mesh file, so each convex shape needs its own."""
    return {f"{physics}_{index}.obj": obj_bytes([convex_hull(hull)]) for index, hull in enumerate(item.hulls(physics))}


def mjcf_bytes(title: str, scene: Scene, physics: Physics, asset_files: dict[ObjectAsset, AssetFiles]) -> bytes:
    """Each object is one free body, with the shapes that the scene was judged on."""
    root, add = ElementTree.Element("mujoco", model=title), ElementTree.SubElement
    # With one contact point for a pair of meshes, a flat base would rock.
    add(add(root, "option", gravity=words((0, 0, -GRAVITY))), "flag", multiccd="enable")
    meshes, world, declared = add(root, "asset"), add(root, "worldbody"), set()
    add(world, "light", pos="0 0 3")

    def add_shapes(body: ElementTree.Element, item: ObjectAsset) -> None:
        shapes = {
            f"{physics}_{index}": {"group": "3"} | _friction(friction, is_support=body is world)
            for index, friction in enumerate(item.hull_frictions(physics))
        }
        shapes["visual"] = {"contype": "0", "conaffinity": "0", "rgba": words((*item.colour, 1))}
        for shape, attributes in shapes.items():
            name = str(asset_files[item].folder / shape)
            if name not in declared:
                declared.add(name)
                add(meshes, "mesh", name=name, file=f"{name}.obj", inertia="shell")
            add(body, "geom", attributes, type="mesh", mesh=name)

    if scene.support.shape is None:
        table = {"size": words(scene.support.half_extents), "pos": words((0, 0, scene.support.half_extents[2]))}
        table |= _friction({}, is_support=True)
        add(world, "geom", table, name="table", type="box", rgba=words((*supports.COLOUR, 1)))
    else:
        add_shapes(world, scene.support.shape)
    for index, (item, pose) in enumerate(scene.placed):
        (x, y, z, w), name = pose.quaternion_xyzw, _NOT_XML.sub("\ufffd", item.name)
        body = add(world, "body", name=f"{index}_{name}", pos=words(pose.position), quat=words((w, x, y, z)))
        add(body, "freejoint")
        add(body, "inertial", pos="0 0 0", mass=f"{item.mass_kg:.6g}", diaginertia=words(item.box_inertia))
        add_shapes(body, item)
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="utf-8")


def _friction(friction: Friction, is_support: bool) -> dict[str, str]:
    """MuJoCo takes the larger friction of two geoms, so a support that states none yields to the object's."""
    yields = {"priority": "-1"} if is_support and "lateral_friction" not in friction else {}
    return {"friction": words([friction.get("lateral_friction", DEFAULT_FRICTION)])} | yields


def _meshes(scene: Scene) -> list[tuple[str, trimesh.Trimesh, tuple[float, ...]]]:
    """The support and the objects in the world's frame, with their names and colours."""
    shape = scene.support.shape
    name, colour = ("table", supports.COLOUR) if shape is None else (shape.name, shape.colour)
    return [(name, scene.support.mesh.copy(), colour)] + [
        (item.name, trimesh.Trimesh(pose.apply(item.visual_vertices), item.visual_faces, process=False), item.colour)
        for item, pose in scene.placed
    ]
