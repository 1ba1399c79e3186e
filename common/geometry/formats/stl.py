"""STL, binary or ASCII."""

import codecs
import io
import re
from pathlib import Path

import numpy as np
from trimesh.exchange.stl import load_stl_ascii

from common.geometry.mesh_files import decode
from common.geometry.model import CUT_SHORT, MeshError, Model, Surface, check_counts, check_precision, make_piece

_HEADER_BYTES = 84
_FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])


def read(path: Path, content: bytes) -> Model:
    """Read a binary file as one piece, and an ASCII file as one piece for each `solid`."""
    # Some exporters begin a binary file with `solid`, or pad it. In text, the count's bytes make a huge number.
    count, room = _stated_count(content), (len(content) - _HEADER_BYTES) // _FACET.itemsize
    if count <= room and not content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        # Exporters that stream their facets leave the count at 0.
        solids = [np.frombuffer(content, _FACET, count or room, _HEADER_BYTES)["corners"].reshape(-1, 3)]
        check_precision(solids[0])
    else:
        check_counts(0, content.count(b"endsolid"))
        solids = _ascii_solids(decode(content))
    return Model([make_piece([Surface(points, np.arange(len(points)).reshape(-1, 3))]) for points in solids])


def is_binary_stl(content: bytes) -> bool:
    """Whether it is a binary STL of exactly the length that its header states."""
    return len(content) == _HEADER_BYTES + _FACET.itemsize * _stated_count(content)


def _stated_count(content: bytes) -> int:
    return int.from_bytes(content[_HEADER_BYTES - 4 : _HEADER_BYTES], "little")


def _ascii_solids(text: str) -> list[np.ndarray]:
    # STL has no other use for a comma, which exporters write for the point in some locales.
    text = text.lower().replace("\r", "\n").replace(",", ".").replace("end solid", "endsolid")
    *bodies, rest = text.split("endsolid")
    if not bodies or re.search(r"\n[ \t]*(solid|facet)", rest):
        raise MeshError(CUT_SHORT)
    files = (io.BytesIO(body.encode("ascii", "ignore") + b"endsolid") for body in bodies if "endloop" in body)
    return [load_stl_ascii(file)["vertices"] for file in files]
