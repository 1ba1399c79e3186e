"""PLY, ASCII or binary in either byte order.

No library serves: trimesh refuses binary files that mix triangles and quads, and loads cut ASCII ones. Open3D and
miniply load cut files too, Assimp crashes on them, and plyfile is under the GPL.
"""

import re
import struct
from pathlib import Path
from typing import NamedTuple

import numpy as np

from common.geometry.materials import Material
from common.geometry.mesh_files import decode, find_side_file, open_image
from common.geometry.model import (
    CUT_SHORT,
    Indexed,
    MeshError,
    Model,
    Surface,
    check_counts,
    check_precision,
    is_far_from_origin,
    make_piece,
)
from common.geometry.polygons import lacks_last_digits, triangulate

_TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4", "float": "f4"}
_RGB_NAMES = (("red", "green", "blue"), ("diffuse_red", "diffuse_green", "diffuse_blue"), ("r", "g", "b"))
_UV_NAMES = (("s", "t"), ("u", "v"), ("texture_u", "texture_v"))


class _Property(NamedTuple):
    name: str
    value: np.dtype
    length: np.dtype | None
    """The type of a list's length. None for a single value."""


def read(path: Path, content: bytes) -> Model:
    """Read the file as one piece."""
    if stated := re.search(rb"element\s+face\s+(\d+)", content[:10_000]):
        check_counts(int(stated[1]))
    header, body = _split(content)
    order = ">" if "binary_big_endian" in header else "<"
    tables, at = {}, 0
    for name, count, properties in _elements(header, order):
        # The numbers of an ASCII file are read as a binary file of doubles.
        double = np.dtype(float)
        stored = [_Property(p.name, double, None if p.length is None else double) for p in properties]
        table, at = _read_table(body, at, count, stored if isinstance(body, memoryview) else properties)
        tables[name] = table | {p.name: table[p.name].astype(p.value) for p in properties}
        # Text keeps all its digits, whatever type the header gives them.
        if name == "vertex" and is_far_from_origin(np.column_stack([table[axis] for axis in "xyz"])):
            tables[name] |= {axis: table[axis] for axis in "xyz"}
    if isinstance(body, memoryview) and at < len(body):
        raise MeshError("has more numbers than its header states; export it again")

    vertex, face = tables["vertex"], tables.get("face", {})
    name = "vertex_index" if "vertex_index" in face else "vertex_indices"
    if not len(face.get(name, ())):
        return Model([])
    vertices, corners = np.column_stack([vertex[axis] for axis in "xyz"]), face[name].astype(np.int64)
    sizes = face[f"{name} lengths"]
    check_precision(vertices)
    last_word = re.search(rb"\s(\d+)\Z", content[-20:]) if isinstance(body, memoryview) else None
    if last_word and lacks_last_digits(corners, sizes, last_word[1].decode()):
        raise MeshError(CUT_SHORT)
    triangles, polygons = triangulate(vertices, corners, sizes)
    faces = corners[triangles]
    uv: Indexed | None = next((found for names in _UV_NAMES if (found := _columns(vertex, names, faces))), None)
    if len(face.get("texcoord", ())) == 2 * len(corners):
        uv = face["texcoord"].reshape(-1, 2), triangles
    owners = (vertex, faces), (face, np.repeat(polygons, 3))
    colours = next(
        (found for table, rows in owners for rgb in _RGB_NAMES if (found := _columns(table, rgb, rows))), None
    )
    if colours and (colours[0].dtype.kind != "f" or colours[0].max(initial=0) > 1):
        colours = colours[0] / (65535 if colours[0].dtype == np.uint16 else 255), colours[1]

    images = [open_image(file) for file in _textures(path, header)] if uv else []
    numbers, surfaces = face.get("texnumber", np.zeros(len(sizes), int))[polygons], []
    for number in np.unique(numbers):
        points, uv_part, colour_part = (
            indexed and (indexed[0], indexed[1].reshape(-1, 3)[numbers == number])
            for indexed in ((vertices, faces), uv, colours)
        )
        material = Material(baseColorTexture=images[number]) if 0 <= number < len(images) else None
        surfaces.append(Surface.from_corners(points or (vertices, faces), uv_part, colour_part, material))
    return Model([make_piece(surfaces)])


def side_files(path: Path, content: bytes) -> list[Path | None]:
    return _textures(path, decode(content[:10_000].partition(b"end_header")[0]))


def _split(content: bytes) -> tuple[str, bytes | memoryview]:
    """The header, and the body: the bytes of a binary file, or a view of an ASCII file's numbers."""
    if re.search(rb"format\s+binary", content[:10_000]):
        # The body can begin with a line feed, so the header's first line says how its last one ends.
        newline = rb"\r\n" if re.search(rb"ply\s*?\r\n", content[:20]) else rb"(\r?\n|\r)"
        if end := re.search(rb"end_header[ \t]*" + newline, content):
            return decode(content[: end.start()]), content[end.end() :]
        raise MeshError(CUT_SHORT)
    header, end_mark, numbers = decode(content).partition("end_header")
    if not end_mark and header.lstrip().lower().startswith("ply"):
        raise MeshError(CUT_SHORT)
    numbers = numbers.strip("\0\x1a \t\r\n").replace(",", ".")
    return header, np.fromstring(numbers, sep=" ").view(np.uint8).data


def _elements(header: str, order: str) -> list[tuple[str, int, list[_Property]]]:
    elements: list[tuple[str, int, list[_Property]]] = []

    def dtype(name: str) -> np.dtype:
        return np.dtype(order + np.dtype(_TYPES.get(name, name)).char)

    for line in header.splitlines():
        match line.split():
            case ["element", name, count]:
                elements.append((name, int(count), []))
            case ["property", "list", length, value, name]:
                elements[-1][2].append(_Property(name, dtype(value), dtype(length)))
            case ["property", value, name]:
                elements[-1][2].append(_Property(name, dtype(value), None))
    return elements


def _read_table(
    body: bytes | memoryview, at: int, count: int, properties: list[_Property]
) -> tuple[dict[str, np.ndarray], int]:
    """Read an element's rows, and find where they end. A list's values run on, with "NAME lengths" beside them."""

    def gather(dtype: np.dtype, offsets: np.ndarray) -> np.ndarray:
        return np.ndarray(max(len(body) - dtype.itemsize + 1, 0), dtype, body, strides=(1,))[offsets]

    if at + count * sum((p.value if p.length is None else p.length).itemsize for p in properties) > len(body):
        raise MeshError(CUT_SHORT)
    # In most files every row is as long as the first, and then no other needs to be walked.
    first, second = _walk(body, at, min(count, 1), properties)
    end = at + (second - at) * count
    rows = (second - at) * np.arange(count if properties else 0)
    lists = [(index, p.length) for index, p in enumerate(properties) if p.length is not None]
    is_even = end <= len(body) and all(len(np.unique(gather(kind, first[:, i] + rows))) <= 1 for i, kind in lists)
    if not is_even:
        (first, end), rows = _walk(body, at, count, properties), np.zeros(1, int)
    table = {}
    for index, (name, value, length) in enumerate(properties):
        offsets = first[:, index] + rows
        if length is not None:
            lengths = table[f"{name} lengths"] = gather(length, offsets).astype(np.int64)
            offsets = offsets + length.itemsize - value.itemsize * (np.cumsum(lengths) - lengths)
            offsets = np.repeat(offsets, lengths) + value.itemsize * np.arange(lengths.sum())
        table[name] = gather(value, offsets)
    return table, end


def _walk(body: bytes | memoryview, at: int, count: int, properties: list[_Property]) -> tuple[np.ndarray, int]:
    """Where each property of each row starts [count, properties], and where the last row ends."""
    steps = [
        (value.itemsize, None if length is None else struct.Struct(length.str[0].replace("|", "<") + length.char))
        for _, value, length in properties
    ]
    starts = []
    for _ in range(count):
        for size, length in steps:
            starts.append(at)
            if length and at + length.size > len(body):
                raise MeshError(CUT_SHORT)
            at += length.size + size * int(length.unpack_from(body, at)[0]) if length else size
    if at > len(body):
        raise MeshError(CUT_SHORT)
    return np.array(starts, np.int64).reshape(count, len(properties)), at


def _columns(table: dict[str, np.ndarray], names: tuple[str, ...], rows: np.ndarray) -> Indexed | None:
    return (np.column_stack([table[name] for name in names]), rows) if table.keys() >= set(names) else None


def _textures(path: Path, header: str) -> list[Path | None]:
    return [find_side_file(path.parent, name) for name in re.findall(r"comment\s+TextureFile\s+([^\r\n]+)", header)]
