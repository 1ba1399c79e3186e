"""Scenes as binary glTF, through trimesh."""

import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import trimesh
from PIL import Image
from trimesh.visual import TextureVisuals
from trimesh.visual.material import PBRMaterial

from cluttergen.assets.poses import Pose
from cluttergen.graphics.visual_mesh import WHITE, Submesh, VisualMesh
from common.geometry.axes import Z_UP_FROM
from common.geometry.colours import srgb_to_linear


class Node(NamedTuple):
    name: str
    visual: VisualMesh
    pose: Pose


def glb_bytes(nodes: Sequence[Node], y_up: bool = True) -> bytes:
    """Each node has its pose as its transform, under a root that turns z up into glTF's y up. Copies share meshes."""
    scene, names = trimesh.Scene(), dict[Submesh, str]()
    scene.graph.update("scene", matrix=Z_UP_FROM["y" if y_up else "z"].T)
    for name, visual, pose in nodes:
        matrix = np.vstack([np.column_stack([pose.rotation, pose.position]), (0, 0, 0, 1)])
        scene.graph.update(name, "scene", matrix=matrix)
        for index, part in enumerate(visual.parts):
            if part not in names:
                names[part] = f"{name}/{index}"
                scene.geometry[names[part]] = _mesh(part, names[part])
            scene.graph.update(f"{name}/{index}", name, geometry=names[part])

    def restore_colours(tree: dict[str, Any]) -> None:
        """trimesh keeps colours in 8 bits, which in linear light would be coarse for the dark ones."""
        for mesh, part in zip(tree["meshes"], names, strict=True):
            (primitive,) = mesh["primitives"]
            colour = srgb_to_linear(WHITE if part.has_vertex_colours else part.colour).round(6)
            tree["materials"][primitive["material"]]["pbrMetallicRoughness"]["baseColorFactor"] = [*colour, 1.0]
            if part.has_vertex_colours:
                primitive["attributes"]["COLOR_0"] = primitive["attributes"].pop("_COLOR_0")

    return trimesh.exchange.gltf.export_glb(scene, include_normals=True, tree_postprocessor=restore_colours)


def _mesh(part: Submesh, name: str) -> trimesh.Trimesh:
    image: Any = part.texture and Image.open(io.BytesIO(part.texture))
    if image:  # trimesh would encode every texture again for every scene, and lose a JPEG's quality.
        image.save = lambda file, **_: file.write(part.texture)
    finish = {
        "metallicFactor": part.metallic or 0.0,
        "roughnessFactor": 0.5 if part.roughness is None else part.roughness,
    }
    material = PBRMaterial(name, baseColorTexture=image, doubleSided=part.is_double_sided, **finish)
    colours: Any = (
        {"_COLOR_0": srgb_to_linear(part.vertex_colours).astype(np.float32)} if part.has_vertex_colours else {}
    )
    visual = TextureVisuals(part.uv, material)
    return trimesh.Trimesh(
        part.vertices, part.faces, vertex_normals=part.normals, visual=visual, vertex_attributes=colours, process=False
    )
