"""Scenes for other programs, by the names that `--formats` has for them."""

import functools
import tempfile
from collections.abc import Collection
from pathlib import Path

import numpy as np

from cluttergen.assets import supports
from cluttergen.assets.object_asset import ObjectAsset
from cluttergen.assets.poses import AT_ORIGIN
from cluttergen.config import Physics
from cluttergen.formats.asset_files import AssetFiles, asset_contents
from cluttergen.formats.gltf import Node, glb_bytes
from cluttergen.formats.mjcf import mjcf_bytes, mjcf_files
from cluttergen.formats.usd import usd_bytes, usd_files
from cluttergen.graphics.visual_mesh import VisualMesh, visual_of
from cluttergen.task.region import Scene
from common.geometry.model import Model

_KEPT_LOOKS = 64


class Exporter:
    def __init__(self, physics: Physics, asset_files: dict[ObjectAsset, AssetFiles]) -> None:
        self._physics, self._asset_files = physics, asset_files
        self._look = functools.lru_cache(_KEPT_LOOKS)(visual_of)

    def asset(self, item: ObjectAsset, formats: Collection[str]) -> dict[str, bytes]:
        """The files of an item's folder that scenes in these formats refer to, by name."""
        asset = self._asset_files[item]
        files = asset_contents(item, asset, self._look)
        if "mjcf" in formats:
            files |= mjcf_files(item, self._look(item), self._physics)
        if "usd" in formats:
            files |= usd_files(item, asset, self._look(item), self._physics)
        return files

    def scene(self, kind: str, title: str, scene: Scene) -> bytes:
        return {
            "glb": lambda: glb_bytes(self._nodes(scene)),
            "ply": lambda: _ply_bytes(scene),
            "mjcf": lambda: mjcf_bytes(title, scene, self._physics, self._asset_files, self._look),
            "usd": lambda: usd_bytes(scene, self._physics, self._asset_files),
        }[kind]()

    def _nodes(self, scene: Scene) -> list[Node]:
        """The support and the objects, with the poses that the scene's file gives them."""
        shape = scene.support.shape
        if shape is None:
            nodes = [
                Node("0_table", VisualMesh.from_model(Model([scene.support.mesh])).painted(supports.COLOUR), AT_ORIGIN)
            ]
        else:
            nodes = [Node(f"0_{shape.name}", self._look(shape), self._asset_files[shape].body_from_source)]
        for index, (item, pose) in enumerate(scene.placed, 1):
            world_from_source = pose.then(self._asset_files[item].body_from_source)
            nodes.append(Node(f"{index}_{item.name}", self._look(item), world_from_source))
        return nodes


def _ply_bytes(scene: Scene) -> bytes:
    """One mesh with vertex colours, z up."""
    import open3d  # It takes seconds to import.

    whole, vectors, support = open3d.geometry.TriangleMesh(), open3d.utility, scene.support
    colour = support.shape.colour if support.shape else supports.COLOUR
    meshes: list[tuple] = [(support.mesh.vertices, support.mesh.faces, colour)]
    meshes += [(pose.apply(item.visual_vertices), item.visual_faces, item.colour) for item, pose in scene.placed]
    for vertices, faces, colour in meshes:
        points, triangles = vectors.Vector3dVector(np.array(vertices)), vectors.Vector3iVector(np.array(faces))
        part = open3d.geometry.TriangleMesh(points, triangles)
        part.paint_uniform_color(colour)
        whole += part
    with tempfile.TemporaryDirectory() as folder:
        if not open3d.io.write_triangle_mesh(path := Path(folder, "scene.ply"), whole):
            raise OSError(f"could not write {path}")
        return path.read_bytes()
