"""A BOP dataset's models, in millimetres: their PLY files, and their entries in models_info.json."""

import io
from pathlib import Path
from typing import Any

import numpy as np
import trimesh
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from cluttergen.assets.simplification import hull_vertices
from cluttergen.graphics.atlas import texture_atlas
from cluttergen.graphics.symmetries import find_symmetries, mean_colour
from cluttergen.graphics.visual_mesh import VisualMesh, encode
from common.geometry.meshes import decimate, read_model
from common.geometry.model import Model

_EVAL_VERTICES, _EVAL_FACES = 2000, 50_000
"""An evaluation model has at least so many vertices, and at most so many faces."""
_SAME_WITHIN_MM, _SAME_COLOUR = 0.05, 0.03


def model_origin(visual: VisualMesh) -> np.ndarray:
    """A model is centred on its bounding box. This is where, in metres in the source's frame."""
    vertices = visual.vertices.astype(float)
    return (vertices.min(0) + vertices.max(0)) / 2


def model_info(name: str, visual: VisualMesh) -> dict[str, Any]:
    vertices = _vertices_mm(visual)
    sizes, hull = np.ptp(vertices, axis=0), 1000 * hull_vertices(vertices / 1000)
    figures = {"diameter": max(cdist(block, hull).max() for block in np.array_split(hull, len(hull) // 256 + 1))}
    for prefix, values in (("min", -sizes / 2), ("size", sizes)):
        figures |= {f"{prefix}_{axis}": value for axis, value in zip("xyz", values, strict=True)}
    info: dict[str, Any] = {key: round(float(value), 4) for key, value in figures.items()} | {"name": name}
    centre_m, turns, axes = find_symmetries(visual)
    centre = 1000 * (centre_m - model_origin(visual))
    if turns:
        matrices = (np.vstack([np.column_stack([turn, centre - turn @ centre]), (0, 0, 0, 1)]) for turn in turns)
        info["symmetries_discrete"] = [_rounded(matrix.ravel()) for matrix in matrices]
    if axes:
        axes = [axis * np.sign(axis[np.abs(axis).argmax()]) for axis in axes]
        lines = ({"axis": _rounded(axis), "offset": _rounded(centre - (centre @ axis) * axis)} for axis in axes)
        info["symmetries_continuous"] = list(lines)
    return info


def model_files(obj_id: int, visual: VisualMesh) -> dict[str, bytes]:
    """The PLY, after its texture if it has one. It is ASCII, which every version of bop_toolkit reads."""
    stem, files, parts = f"obj_{obj_id:06d}", {}, visual.parts
    header = ["ply", "format ascii 1.0"]
    if any(part.texture for part in parts):
        image, paints = texture_atlas(visual)
        files[f"{stem}.png"], properties, layout = encode(image, "png"), ["float texture_u", "float texture_v"], "%.6f"
        header.append(f"comment TextureFile {stem}.png")
    else:
        paints = np.vstack([255 * part.vertex_colours for part in parts]).round()
        properties, layout = ["uchar red", "uchar green", "uchar blue"], "%d"
    vertices, faces = _vertices_mm(visual), visual.faces
    header += [f"element vertex {len(vertices)}"]
    header += [f"property float {name}" for name in ("x", "y", "z", "nx", "ny", "nz")]
    header += [f"property {name}" for name in properties]
    header += [f"element face {len(faces)}", "property list uchar int vertex_indices", "end_header"]
    rows, content = np.hstack([vertices, np.vstack([part.normals for part in parts]), paints]), io.BytesIO()
    np.savetxt(content, rows, ["%.4f"] * 6 + [layout] * len(properties), header="\n".join(header), comments="")
    np.savetxt(content, faces, "3 %d %d %d")
    return files | {f"{stem}.ply": content.getvalue()}


def evaluation_model(visual: VisualMesh) -> bytes:
    """The bare shape, for models_eval/. Pose errors are taken at its vertices, so those must cover it."""
    mesh = decimate(trimesh.Trimesh(_vertices_mm(visual), visual.faces), _EVAL_FACES)
    while len(mesh.vertices) < _EVAL_VERTICES:
        mesh = mesh.subdivide(np.flatnonzero(mesh.area_faces >= mesh.area_faces.max() / 3))
    return trimesh.exchange.ply.export_ply(mesh)


def read_written_model(path: Path) -> VisualMesh:
    return VisualMesh.from_model(Model([piece.apply_scale(0.001) for piece in read_model(path).pieces]))


def is_same_model(first: VisualMesh, second: VisualMesh) -> bool:
    """Whether one model can stand for both, as when an object's files differ only in their collision shapes."""
    a, b = _vertices_mm(first), _vertices_mm(second)
    is_same_shape = max(KDTree(a).query(b)[0].max(), KDTree(b).query(a)[0].max()) < _SAME_WITHIN_MM
    return is_same_shape and np.abs(mean_colour(first) - mean_colour(second)).max() < _SAME_COLOUR


def _vertices_mm(visual: VisualMesh) -> np.ndarray:
    return 1000 * (visual.vertices - model_origin(visual))


def _rounded(values: np.ndarray) -> list[float]:
    return (values.round(8) + 0.0).tolist()
