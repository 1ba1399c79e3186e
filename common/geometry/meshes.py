"""Reading users' meshes, as CAD tools and scanners save them."""

import codecs
import io
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import trimesh

from common.errors import UserError
from common.geometry.colours import linear_to_srgb as linear_to_srgb
from common.geometry.colours import srgb_to_linear as srgb_to_linear

METRES_PER_UNIT = {"m": 1.0, "cm": 0.01, "mm": 0.001, "in": 0.0254}
MAX_MESH_BYTES = 500_000_000
MESH_SUFFIXES = (".obj", ".stl", ".ply", ".glb", ".gltf", ".dae", ".3mf", ".step", ".stp")


@dataclass(frozen=True)
class Model:
    """What a mesh file holds, in its own axes and units."""

    pieces: list[trimesh.Trimesh]
    """One for each object or group."""
    metres_per_unit: float | None = None
    """As the file or its format states it."""
    up_axis: Literal["x", "y", "z"] | None = None
    colour: tuple[float, float, float] | None = None
    """The main plain colour, in sRGB."""

    def shapes(self) -> list[trimesh.Trimesh]:
        """New copies of the pieces with no look, and with the vertices that texture seams split welded again."""
        shapes = [trimesh.Trimesh(piece.vertices.copy(), piece.faces.copy(), process=False) for piece in self.pieces]
        for shape in shapes:
            shape.merge_vertices()
        return shapes


def read_model(path: Path) -> Model:
    """Read a mesh file of any format in `MESH_SUFFIXES`."""
    return Model(read_pieces(path), *((1.0, "y") if path.suffix.lower() in (".glb", ".gltf") else ()))


def model_files(path: Path) -> list[Path]:
    """The file, and the side files that decide its shape or look."""
    check_size(path)
    return [path]


def check_size(path: Path) -> None:
    """Refuse a file that is past the size limit, without reading it."""
    if path.is_file() and path.stat().st_size > MAX_MESH_BYTES:
        raise UserError(f"{path} is larger than {MAX_MESH_BYTES // 10**6} MB; decimate it")


def read_pieces(path: Path) -> list[trimesh.Trimesh]:
    """The geometry of each object in a mesh file, in the file's own frame and units. Textures are not read."""
    kind = path.suffix.lower().lstrip(".")
    content = _read(path)
    if kind == "ply" and b"format binary" in content[:10_000]:
        header, end, body = content.partition(b"end_header")
        content = _plain_text(header) + end + body
    elif kind != "glb" and not is_binary_stl(content):
        content = _plain_text(content)
    logging.getLogger("trimesh").setLevel(logging.ERROR)
    options: dict[str, Any] = {"split_objects": True, "group_material": False} if kind == "obj" else {}
    try:
        scene = trimesh.load_scene(
            io.BytesIO(content),
            kind,
            resolver=trimesh.resolvers.FilePathResolver(str(path)),
            skip_materials=True,
            process=False,
            **options,
        )
        pieces = [piece for piece in scene.dump() if isinstance(piece, trimesh.Trimesh) and len(piece.faces)]
        pieces = [trimesh.Trimesh(piece.vertices, piece.faces, process=False) for piece in pieces]
        finite = all(np.isfinite(piece.triangles).all() for piece in pieces)
    except Exception as error:  # Each of trimesh's parsers fails in its own ways.
        raise UserError(f"{path} is not a readable {kind.upper()} mesh; export it again") from error
    if not pieces or not finite:
        raise UserError(f"{path} has {'no triangles' if finite else 'vertices that are not finite'}; export it again")
    for piece in pieces:
        piece.remove_unreferenced_vertices()
        piece.merge_vertices()
    return pieces


def read_mesh(path: Path) -> trimesh.Trimesh:
    return join(read_pieces(path))


def join(pieces: list[trimesh.Trimesh]) -> trimesh.Trimesh:
    starts = np.cumsum([0] + [len(piece.vertices) for piece in pieces])
    faces = [piece.faces + start for piece, start in zip(pieces, starts, strict=False)]
    return trimesh.Trimesh(np.vstack([piece.vertices for piece in pieces]), np.vstack(faces), process=False)


def decimate(mesh: trimesh.Trimesh, triangles: int) -> trimesh.Trimesh:
    """The mesh with at most about `triangles` triangles."""
    if len(mesh.faces) <= triangles:
        return mesh
    import open3d  # It takes seconds to import, and most commands never get here.

    vectors = open3d.utility
    full = open3d.geometry.TriangleMesh(
        vectors.Vector3dVector(np.array(mesh.vertices)), vectors.Vector3iVector(np.array(mesh.faces))
    )
    small = full.simplify_quadric_decimation(triangles).remove_unreferenced_vertices()
    return trimesh.Trimesh(np.array(small.vertices), np.array(small.triangles), process=False)


def obj_bytes(pieces: list[trimesh.Trimesh]) -> bytes:
    """An OBJ file with one object for each piece. PyBullet makes a convex shape of each."""
    lines, first = [], 1
    for index, piece in enumerate(pieces):
        lines.append(f"o piece_{index}")
        lines += [f"v {x:.6f} {y:.6f} {z:.6f}" for x, y, z in piece.vertices.tolist()]
        lines += [f"f {a} {b} {c}" for a, b, c in (piece.faces + first).tolist()]
        first += len(piece.vertices)
    return "\n".join([*lines, ""]).encode()


def units_that_fit(size: float, smallest_m: float, largest_m: float) -> list[str]:
    """The units in which `size` would be plausible."""
    return [name for name, metres in METRES_PER_UNIT.items() if smallest_m <= size * metres <= largest_m]


def _read(path: Path) -> bytes:
    try:
        check_size(path)
        content = path.read_bytes()
    except OSError as error:
        raise UserError(f"cannot read the mesh {path} ({error.strerror}); check the path") from error
    if content.startswith(b"version https://git-lfs"):
        raise UserError(f"{path} is a Git LFS pointer and not the mesh; run `git lfs pull`")
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) and not is_binary_stl(content):
        return content.decode("utf-16", errors="ignore").encode()
    return content if is_binary_stl(content) else content.removeprefix(codecs.BOM_UTF8)


def _plain_text(content: bytes) -> bytes:
    """ASCII with single spaces, as trimesh wants it. Only names and comments are in any other encoding."""
    return "".join(" ".join(line.split()) + "\n" for line in content.decode("ascii", "ignore").splitlines()).encode()


def is_binary_stl(content: bytes) -> bool:
    """By its length: some exporters begin a binary file with `solid`, as an ASCII one begins."""
    return len(content) == 84 + 50 * int.from_bytes(content[80:84], "little")
