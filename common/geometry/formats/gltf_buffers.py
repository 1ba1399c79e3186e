"""The container, buffers and accessors of a glTF file, compressed ones included."""

import base64
import json
import struct
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import DracoPy
import meshopt
import numpy as np

from common.geometry.mesh_files import decode, find_side_file, read_bytes
from common.geometry.model import CUT_SHORT, MAX_FACES, MAX_MESH_BYTES, MeshError

Json = dict[str, Any]

_COMPONENTS = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
_WIDTHS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT4": 16}


class Buffers:
    """A glTF or GLB file's JSON `document`, and the arrays that it describes."""

    def __init__(self, path: Path, content: bytes) -> None:
        self.folder = path.parent
        chunks = _chunks(content) if content.startswith(b"glTF") else {b"JSON": memoryview(content)}
        try:
            self.document: Json = json.loads(decode(bytes(chunks[b"JSON"])).rstrip("\0"), parse_float=_number)
        except json.JSONDecodeError as error:
            raise MeshError(f"is cut short or is no glTF ({error}); export it again") from error
        if not self.document["asset"]["version"].startswith("2"):
            raise MeshError("is not glTF 2; export it again as that")
        self._binary_chunk = chunks.get(b"BIN\0", memoryview(b""))
        self._buffers: dict[int, memoryview] = {}
        self._views: dict[int, memoryview] = {}

    def file(self, uri: str) -> Path | None:
        """The file that a URI names, if it is there."""
        if uri.startswith("data:"):
            return None
        return find_side_file(self.folder, unquote(uri)) or find_side_file(self.folder, uri)

    def fetch(self, uri: str) -> bytes | None:
        if uri.startswith("data:"):
            return base64.b64decode(uri.partition(",")[2] + "==")
        return read_bytes(file) if (file := self.file(uri)) else None

    def view(self, index: int) -> memoryview:
        if index not in self._views:
            view = self.document["bufferViews"][index]
            extensions = view.get("extensions", {})
            if packed := extensions.get("EXT_meshopt_compression") or extensions.get("KHR_meshopt_compression"):
                if packed["count"] * packed["byteStride"] > MAX_MESH_BYTES:
                    raise MeshError(f"unpacks to more than {MAX_MESH_BYTES // 10**6} MB; decimate it")
                layout = packed["count"], packed["byteStride"], packed["mode"], packed.get("filter", "NONE")
                self._views[index] = meshopt.decode_gltf_buffer(bytes(self._slice(packed)), *layout).data.cast("B")
            else:
                self._views[index] = self._slice(view)
        return self._views[index]

    def accessor(self, index: int, decoded: np.ndarray | None = None) -> np.ndarray:
        """An accessor's values [count, width]. `decoded` stands in for its buffer view."""
        accessor = self.document["accessors"][index]
        dtype = np.dtype(_COMPONENTS[accessor["componentType"]])
        count, width = accessor["count"], _WIDTHS[accessor["type"]]
        if count > 3 * MAX_FACES:
            raise MeshError(f"has more than {3 * MAX_FACES:,} vertices; decimate it")
        values = self._rows(accessor, dtype, count, width) if decoded is None else decoded
        if sparse := accessor.get("sparse"):
            rows = self._rows(sparse["indices"], _COMPONENTS[sparse["indices"]["componentType"]], sparse["count"], 1)
            values = values.copy()
            values[rows[:, 0]] = self._rows(sparse["values"], dtype, sparse["count"], width)
        if accessor.get("normalized") and values.dtype.kind != "f":
            return np.maximum(values / np.iinfo(dtype).max, -1)
        return values

    def primitive(self, primitive: Json) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """A primitive's attributes by name, and its indices [n]."""
        decoded, indices = {}, None
        if draco := primitive.get("extensions", {}).get("KHR_draco_mesh_compression"):
            mesh = DracoPy.decode(bytes(self.view(draco["bufferView"])))
            decoded = {name: mesh.get_attribute_by_unique_id(key)["data"] for name, key in draco["attributes"].items()}
            indices = mesh.faces
        attributes = {name: self.accessor(key, decoded.get(name)) for name, key in primitive["attributes"].items()}
        if indices is None:
            has_indices = "indices" in primitive
            indices = self.accessor(primitive["indices"]) if has_indices else np.arange(len(attributes["POSITION"]))
        return attributes, indices.ravel().astype(np.int64)

    def _rows(self, owner: Json, dtype: np.dtype | str, count: int, width: int) -> np.ndarray:
        if "bufferView" not in owner:
            return np.zeros((count, width), dtype)
        size = np.dtype(dtype).itemsize
        stride = self.document["bufferViews"][owner["bufferView"]].get("byteStride") or width * size
        view = self.view(owner["bufferView"])
        return np.ndarray((count, width), dtype, view, owner.get("byteOffset", 0), (stride, size))

    def _slice(self, view: Json) -> memoryview:
        index, start = view["buffer"], view.get("byteOffset", 0)
        uri = self.document["buffers"][index].get("uri")
        if index not in self._buffers:
            content = self._binary_chunk if uri is None else self.fetch(uri)
            if content is None:
                raise MeshError(f"names the buffer {uri}, which is missing; copy the whole folder")
            self._buffers[index] = memoryview(content)
        if start + view["byteLength"] > len(self._buffers[index]):
            raise MeshError(f"has a buffer, {uri}, that {CUT_SHORT}" if uri and self.file(uri) else CUT_SHORT)
        return self._buffers[index][start : start + view["byteLength"]]


def _number(text: str) -> float:
    """glTF lets a count or an index be written as 8.0."""
    number = float(text)
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def _chunks(content: bytes) -> dict[bytes, memoryview]:
    version, length = struct.unpack_from("<II", content[:12].ljust(12, b"\xff"), 4)
    if length > len(content):
        raise MeshError(CUT_SHORT)
    if version != 2:
        raise MeshError("is not glTF 2; export it again as that")
    chunks, at = dict[bytes, memoryview](), 12
    while at + 8 <= length and len(chunks) < 2:
        size, kind = struct.unpack_from("<I4s", content, at)
        chunks[kind], at = memoryview(content)[at + 8 : at + 8 + size], at + 8 + size
    return chunks
