"""A user's mesh as a few plainly coloured parts with few triangles, which is what renders fast on a CPU."""

import numpy as np
import trimesh
from PIL import Image
from scipy.spatial import KDTree
from trimesh.visual.color import uv_to_color

from common.geometry.colours import linear_to_srgb, srgb_to_linear
from common.geometry.meshes import decimate, join
from common.geometry.model import VERTEX_COLOURS, Model, materials_of
from stack_cube.assets.arm_model import Colour

_TRIANGLES, _COLOURS, _SAMPLES = 600, 6, 20_000


def split_by_colour(pieces: list[trimesh.Trimesh], default: Colour) -> dict[Colour, trimesh.Trimesh]:
    """The parts by their linear colour, largest first. What has no colour in the file gets `default`."""
    whole = join(Model(pieces).shapes())
    samples = [_coloured_points(piece, 1 + int(_SAMPLES * piece.area / whole.area), default) for piece in pieces]
    points, colours = map(np.vstack, zip(*samples, strict=True))
    mesh = simplified(whole, _TRIANGLES)
    # A texture can vary within one of a box's few large triangles.
    while np.ptp(colours, axis=0).any() and 4 * len(mesh.faces) <= _TRIANGLES:
        mesh = mesh.subdivide()
    levels = 255 * linear_to_srgb(colours[KDTree(points).query(mesh.triangles_center, 4)[1]].mean(1))
    image = Image.fromarray(levels.round().astype(np.uint8)[None]).quantize(_COLOURS, Image.Quantize.MAXCOVERAGE)
    labels, palette = np.array(image)[0], srgb_to_linear(np.reshape(image.getpalette() or [], (-1, 3)) / 255)
    parts = {}
    for label in sorted(set(labels), key=lambda label: -mesh.area_faces[labels == label].sum()):
        faces = mesh.faces[labels == label]
        # The renderer draws one side of a face, and an open or inside-out mesh is seen from the other too.
        faces = faces if whole.is_volume else np.vstack([faces, faces[:, ::-1]])
        parts[tuple(palette[label].tolist())] = part = trimesh.Trimesh(mesh.vertices, faces, process=False)
        part.remove_unreferenced_vertices()
    return parts


def simplified(mesh: trimesh.Trimesh, triangles: int) -> trimesh.Trimesh:
    """The mesh with about that many triangles, or with up to eight times more if a thin rim would shrink."""
    for factor in (1, 2, 4, 8):
        # The decimator keeps thin parts better in millimetres than in metres.
        small = decimate(mesh.copy().apply_scale(1000), factor * triangles).apply_scale(0.001)
        if np.abs(small.bounds - mesh.bounds).max() < 0.01 * mesh.scale:
            break
    return small


def _coloured_points(piece: trimesh.Trimesh, count: int, default: Colour) -> tuple[np.ndarray, np.ndarray]:
    """Points [count, 3] on the surface, and the linear colour at each."""
    points, faces = trimesh.sample.sample_surface(piece, count, seed=0)[:2]
    weights = trimesh.triangles.points_to_barycentric(piece.triangles[faces], points)[..., None]
    painted, uv = piece.vertex_attributes.get(VERTEX_COLOURS), getattr(piece.visual, "uv", None)

    def interpolated(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return (weights[rows] * values[piece.faces[faces[rows]]]).sum(1)

    colours = np.tile(default, (count, 1))
    for material, its_faces in materials_of(piece):
        rows = np.isin(faces, its_faces)
        if material.baseColorTexture is not None and uv is not None and rows.any():
            texels = uv_to_color(interpolated(uv, rows) % 1, material.baseColorTexture)[:, :3]
            colours[rows] = srgb_to_linear(texels / 255) * srgb_to_linear(material.colour or (1, 1, 1))
        elif painted is not None:
            colours[rows] = srgb_to_linear(interpolated(np.asarray(painted)[:, :3], rows).round() / 255)
        elif material.colour is not None:
            colours[rows] = srgb_to_linear(material.colour)
    return points, colours
