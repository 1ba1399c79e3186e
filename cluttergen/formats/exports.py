"""Scenes for other programs: GLB, PLY and MuJoCo's MJCF."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import trimesh

from cluttergen.assets import supports
from cluttergen.assets.object_asset import ObjectAsset
from cluttergen.assets.physics import GRAVITY
from cluttergen.assets.sources import convex_hull
from cluttergen.config import Physics
from cluttergen.formats.scene_files import AssetFiles, words
from cluttergen.task.region import Scene
from common.geometry.meshes import obj_bytes

_Y_UP_FROM_Z = np.array([[1, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 0], [0, 0, 0, 1]], float)


def write_glb(path: Path, scene: Scene) -> None:
    """A node for each object. glTF has y up."""
    content = trimesh.Scene()
    for index, (name, mesh, colour) in enumerate(_meshes(scene)):
        material = trimesh.visual.material.PBRMaterial(baseColorFactor=[*colour, 1.0], metallicFactor=0.0)
        mesh.visual = trimesh.visual.TextureVisuals(material=material)
        content.add_geometry(mesh.apply_transform(_Y_UP_FROM_Z), geom_name=f"{index}_{name}")
    path.write_bytes(content.export(file_type="glb"))


def write_ply(path: Path, scene: Scene) -> None:
    """One mesh with vertex colours, z up."""
    import open3d  # It takes seconds to import.

    whole, vectors = open3d.geometry.TriangleMesh(), open3d.utility
    for _, mesh, colour in _meshes(scene):
        vertices, faces = vectors.Vector3dVector(np.array(mesh.vertices)), vectors.Vector3iVector(np.array(mesh.faces))
        part = open3d.geometry.TriangleMesh(vertices, faces)
        part.paint_uniform_color(colour)
        whole += part
    if not open3d.io.write_triangle_mesh(path, whole):
        raise OSError(f"could not write {path}")


def write_mjcf_hulls(item: ObjectAsset, asset: AssetFiles, physics: Physics) -> None:
    """MuJoCo makes one hull of a mesh file, so each convex shape needs its own."""
    for index, hull in enumerate(item.hulls(physics)):
        (asset.folder / f"{physics}_{index}.obj").write_bytes(obj_bytes([convex_hull(hull)]))


def write_mjcf(path: Path, scene: Scene, physics: Physics, asset_files: dict[ObjectAsset, AssetFiles]) -> None:
    """Each object is one free body, with the shapes that the scene was judged on."""
    root, add = ElementTree.Element("mujoco", model=path.stem), ElementTree.SubElement
    # With one contact point for a pair of meshes, a flat base would rock.
    add(add(root, "option", gravity=words((0, 0, -GRAVITY))), "flag", multiccd="enable")
    meshes, world, declared = add(root, "asset"), add(root, "worldbody"), set()
    add(world, "light", pos="0 0 3")

    def add_shapes(body: ElementTree.Element, item: ObjectAsset) -> None:
        shapes = {f"{physics}_{hull}": {"group": "3"} for hull in range(len(item.hulls(physics)))}
        shapes["visual"] = {"contype": "0", "conaffinity": "0", "rgba": words((*item.colour, 1))}
        for shape, attributes in shapes.items():
            name = (asset_files[item].folder / shape).relative_to(path.parent).as_posix()
            if name not in declared:
                declared.add(name)
                add(meshes, "mesh", name=name, file=f"{name}.obj", inertia="shell")
            add(body, "geom", attributes, type="mesh", mesh=name)

    if scene.support.shape is None:
        table = {"size": words(scene.support.half_extents), "pos": words((0, 0, scene.support.half_extents[2]))}
        add(world, "geom", table, name="table", type="box", rgba=words((*supports.COLOUR, 1)))
    else:
        add_shapes(world, scene.support.shape)
    for index, (item, pose) in enumerate(scene.placed):
        x, y, z, w = pose.quaternion_xyzw
        body = add(world, "body", name=f"{index}_{item.name}", pos=words(pose.position), quat=words((w, x, y, z)))
        add(body, "freejoint")
        add(body, "inertial", pos="0 0 0", mass=f"{item.mass_kg:.6g}", diaginertia=words(item.box_inertia))
        add_shapes(body, item)
    ElementTree.indent(root)
    path.write_bytes(ElementTree.tostring(root, encoding="utf-8"))


def _meshes(scene: Scene) -> list[tuple[str, trimesh.Trimesh, tuple[float, ...]]]:
    """The support and the objects in the world's frame, with their names and colours."""
    shape = scene.support.shape
    name, colour = ("table", supports.COLOUR) if shape is None else (shape.name, shape.colour)
    return [(name, scene.support.mesh.copy(), colour)] + [
        (item.name, trimesh.Trimesh(pose.apply(item.visual_vertices), item.visual_faces, process=False), item.colour)
        for item, pose in scene.placed
    ]
