"""Binary glTF. It is written here because trimesh would encode every texture again for every scene."""

import json
import math
import struct
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cluttergen.assets.poses import Pose
from cluttergen.graphics.looks import WHITE, Look, Part
from common.geometry.colours import srgb_to_linear

_FLOAT, _UINT, _VERTEX_DATA, _INDEX_DATA = 5126, 5125, 34962, 34963
_Y_UP_FROM_Z_UP = -math.sqrt(0.5), 0.0, 0.0, math.sqrt(0.5)


class Node(NamedTuple):
    name: str
    look: Look
    pose: Pose


def glb_bytes(nodes: Sequence[Node], y_up: bool = True) -> bytes:
    """Each node has its pose as its transform, under a root that turns z up into glTF's y up. Copies share a mesh."""
    document, meshes, children = _Document(), dict[Look, int](), []
    for name, look, pose in nodes:
        if look not in meshes:
            meshes[look] = document.add("meshes", name=name, primitives=list(map(document.primitive, look.parts)))
        transform = {"translation": pose.position, "rotation": pose.quaternion_xyzw}
        children.append(document.add("nodes", name=name, mesh=meshes[look], **transform))
    root = document.add("nodes", name="scene", children=children, rotation=_Y_UP_FROM_Z_UP if y_up else (0, 0, 0, 1))
    document.add("scenes", nodes=[root])
    return document.packed()


class _Document:
    def __init__(self) -> None:
        self._lists, self._buffer = defaultdict[str, list[dict]](list), bytearray()

    def add(self, kind: str, **entry: Any) -> int:
        self._lists[kind].append(entry)
        return len(self._lists[kind]) - 1

    def primitive(self, part: Part) -> dict[str, Any]:
        bounds = {"min": part.vertices.min(0).tolist(), "max": part.vertices.max(0).tolist()}
        attributes = {"POSITION": self._vectors(part.vertices, **bounds), "NORMAL": self._vectors(part.normals)}
        colour = srgb_to_linear(WHITE if part.has_vertex_colours else part.colour)
        material: dict[str, Any] = {"baseColorFactor": [*colour.round(6).tolist(), 1.0], "metallicFactor": 0.0}
        if part.has_vertex_colours:
            attributes["COLOR_0"] = self._vectors(srgb_to_linear(part.vertex_colours))
        if part.texture and part.uv is not None:
            attributes["TEXCOORD_0"] = self._vectors(part.uv * (1, -1) + (0, 1))
            image = self.add("images", bufferView=self._view(part.texture), mimeType=f"image/{part.image_format}")
            material["baseColorTexture"] = {"index": self.add("textures", source=image)}
        view = self._view(part.faces.astype("<u4").tobytes(), target=_INDEX_DATA)
        return {
            "attributes": attributes,
            "indices": self.add(
                "accessors", bufferView=view, componentType=_UINT, count=part.faces.size, type="SCALAR"
            ),
            "material": self.add("materials", pbrMetallicRoughness=material, doubleSided=True),
        }

    def packed(self) -> bytes:
        head = {"asset": {"version": "2.0"}, "scene": 0, "buffers": [{"byteLength": len(self._buffer)}]}
        text = json.dumps(head | self._lists, separators=(",", ":")).encode()
        text += b" " * (-len(text) % 4)
        header = struct.pack("<4sIII4s", b"glTF", 2, 28 + len(text) + len(self._buffer), len(text), b"JSON")
        return b"".join([header, text, struct.pack("<I4s", len(self._buffer), b"BIN"), self._buffer])

    def _vectors(self, values: np.ndarray, **bounds: Any) -> int:
        view, (count, size) = self._view(values.astype("<f4").tobytes(), target=_VERTEX_DATA), values.shape
        return self.add("accessors", bufferView=view, componentType=_FLOAT, count=count, type=f"VEC{size}", **bounds)

    def _view(self, content: bytes, **more: int) -> int:
        index = self.add("bufferViews", buffer=0, byteOffset=len(self._buffer), byteLength=len(content), **more)
        self._buffer += content + bytes(-len(content) % 4)
        return index
