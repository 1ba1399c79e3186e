"""Scenes for other programs, by the names that `--formats` has for them."""

import functools
import importlib
from collections.abc import Collection
from types import ModuleType

import numpy as np
import trimesh
from scipy.spatial import KDTree
from trimesh.visual import ColorVisuals

from cluttergen.assets import supports
from cluttergen.assets.object_asset import ObjectAsset
from cluttergen.assets.poses import AT_ORIGIN
from cluttergen.config import Physics
from cluttergen.formats.asset_files import AssetFiles, asset_contents
from cluttergen.formats.colliders import Colliders
from cluttergen.formats.gltf import Node, glb_bytes
from cluttergen.formats.mjcf import mjcf_bytes, mjcf_files
from cluttergen.graphics.baking import sample
from cluttergen.graphics.visual_mesh import VisualMesh, visual_of
from cluttergen.task.region import Scene
from common.errors import UserError
from common.geometry.meshes import join
from common.geometry.model import Model

_KEPT_VISUALS = 64


class Exporter:
    def __init__(self, physics: Physics, asset_files: dict[ObjectAsset, AssetFiles]) -> None:
        self._asset_files = asset_files
        self._colliders = Colliders(physics, is_padded=any(item.can_pile for item in asset_files))
        self._visual = functools.lru_cache(_KEPT_VISUALS)(visual_of)
        self._small_mesh = functools.lru_cache(_KEPT_VISUALS)(self._coloured)

    def asset(self, item: ObjectAsset, formats: Collection[str]) -> dict[str, bytes]:
        """The files of an item's folder that scenes in these formats refer to, by name."""
        asset = self._asset_files[item]
        files = asset_contents(item, asset, self._visual)
        if "mjcf" in formats:
            files |= mjcf_files(item, self._visual(item), self._colliders)
        if "usd" in formats:
            files |= _usd().usd_files(item, self._visual(item), self._colliders)
        return files

    def scene(self, kind: str, title: str, scene: Scene) -> bytes:
        return {
            "glb": lambda: glb_bytes(self._nodes(scene)),
            "ply": lambda: self._ply_bytes(scene),
            "mjcf": lambda: mjcf_bytes(title, scene, self._colliders, self._asset_files, self._visual),
            "usd": lambda: _usd().usd_bytes(scene, self._colliders, self._asset_files),
        }[kind]()

    def _nodes(self, scene: Scene) -> list[Node]:
        """The support and the objects, with the poses that the scene's file gives them."""
        shape = scene.support.shape
        if shape is None:
            nodes = [
                Node("0_table", VisualMesh.from_model(Model([scene.support.mesh])).painted(supports.COLOUR), AT_ORIGIN)
            ]
        else:
            nodes = [Node(f"0_{shape.name}", self._visual(shape), shape.source_pose)]
        for index, (item, pose) in enumerate(scene.placed, 1):
            nodes.append(Node(f"{index}_{item.name}", self._visual(item), pose.then(item.source_pose)))
        return nodes

    def _ply_bytes(self, scene: Scene) -> bytes:
        """One decimated mesh with vertex colours, z up."""
        shape = scene.support.shape
        meshes = [self._small_mesh(shape) if shape else (scene.support.mesh, np.array(supports.COLOUR))]
        for item, pose in scene.placed:
            mesh, colours = self._small_mesh(item)
            meshes.append((trimesh.Trimesh(pose.apply(mesh.vertices), mesh.faces, process=False), colours))
        whole = join([mesh for mesh, _ in meshes])
        colours = np.vstack([np.broadcast_to(colours, mesh.vertices.shape) for mesh, colours in meshes])
        whole.visual = ColorVisuals(whole, vertex_colors=np.round(255 * colours).astype(np.uint8))
        return trimesh.exchange.ply.export_ply(whole)

    def _coloured(self, item: ObjectAsset) -> tuple[trimesh.Trimesh, np.ndarray]:
        """The item's decimated mesh, and for each vertex the colour of the nearest one of its whole visual mesh."""
        visual, mesh = self._visual(item), item.visual
        colours = [part.vertex_colours if part.uv is None else sample(part.image(), part.uv) for part in visual.parts]
        return mesh, np.vstack(colours)[KDTree(item.source_pose.apply(visual.vertices)).query(mesh.vertices)[1]]


def _usd() -> ModuleType:
    try:
        return importlib.import_module("cluttergen.formats.usd")
    except ImportError as error:  # usd-core has no build for some machines.
        raise UserError(f"--formats usd needs OpenUSD ({error}); pip install usd-core, or drop that format") from error
