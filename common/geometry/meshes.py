"""Reading users' meshes, as CAD tools and scanners save them, and simple operations on meshes."""

import contextlib
import importlib
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import numpy as np
import trimesh

from common.errors import UserError
from common.geometry.formats.stl import is_binary_stl as is_binary_stl
from common.geometry.mesh_files import check_size, read_bytes
from common.geometry.model import MeshError, Model, is_far_from_origin, stack

METRES_PER_UNIT = {"m": 1.0, "cm": 0.01, "mm": 0.001, "in": 0.0254}

_FORMATS = {
    ".obj": "obj",
    ".stl": "stl",
    ".ply": "ply",
    ".glb": "gltf",
    ".gltf": "gltf",
    ".dae": "collada",
    ".3mf": "three_mf",
    ".step": "step",
    ".stp": "step",
}
MESH_SUFFIXES = tuple(_FORMATS)


def read_model(path: Path, keep_origin: bool = False) -> Model:
    """Read a mesh file of any format in `MESH_SUFFIXES`.

    A model that is very far from its origin, as a scan in map coordinates is, is centred on it unless `keep_origin`.
    """
    reader = _reader(path)
    with _naming_faults(path):
        model = reader.read(path, read_bytes(path))
        if not (pieces := [piece for piece in model.pieces if len(piece.faces)]):
            raise MeshError("has no triangles; export it again as a mesh")
        if model.metres_per_unit is not None and not 0 < model.metres_per_unit < np.inf:
            raise MeshError(f"states a unit of {model.metres_per_unit} m; export it again")
    corners = np.vstack([piece.bounds for piece in pieces])
    if not keep_origin and is_far_from_origin(corners):
        for piece in pieces:
            piece.vertices = piece.vertices - (corners.min(0) + corners.max(0)) / 2
    return Model(pieces, model.metres_per_unit, model.up_axis)


def model_files(path: Path) -> list[Path]:
    """The file, and those of the buffers, materials and textures that it names which are there."""
    check_size(path)
    reader = _reader(path)
    with _naming_faults(path):
        named = reader.side_files(path, read_bytes(path)) if hasattr(reader, "side_files") else []
    files = list(dict.fromkeys([path, *filter(None, named)]))
    for file in files:
        check_size(file)
    return files


def read_mesh(path: Path) -> trimesh.Trimesh:
    """The bare shape of a mesh file, in its own axes and units."""
    return join(read_model(path).shapes())


def join(pieces: list[trimesh.Trimesh]) -> trimesh.Trimesh:
    return trimesh.Trimesh(*stack(pieces), process=False)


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


def _reader(path: Path) -> ModuleType:
    """Import the format's module, so that a command loads only the libraries of the formats that it meets."""
    if path.suffix.lower() not in _FORMATS:
        raise UserError(f"{path} is of no format that can be read; give one of {', '.join(MESH_SUFFIXES)}")
    return importlib.import_module(f"common.geometry.formats.{_FORMATS[path.suffix.lower()]}")


@contextlib.contextmanager
def _naming_faults(path: Path) -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):
            yield
    except MeshError as error:
        raise UserError(f"{path} {error}") from error
    except (UserError, MemoryError):
        raise
    except Exception as error:  # A damaged file makes each parser fail in its own ways.
        raise UserError(f"{path} is not a readable {path.suffix[1:].upper()} mesh; export it again") from error
