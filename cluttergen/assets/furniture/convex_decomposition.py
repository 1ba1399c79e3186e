"""A bounded number of convex shapes that contain every triangle of a support, and keep it hollow.

A general decomposition would round a bin's floor off, and nothing would come to rest on it.
"""

import heapq
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import trimesh
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import ConvexHull

from cluttergen.assets.sources import convex_hull

_CONVEX_WITHIN_M, _LEVEL_WITHIN_M = 0.001, 0.0001
_SKIN_M, _UNDERSIDE_SKIN_M = 0.002, 0.0002
"""How far a shape reaches behind a face. From below it must not come through a thin floor."""
_PARTS, _FLOOR_SHAPES, _OTHER_SHAPES = 200, 200, 400
_NEGLIGIBLE_M3 = 1e-7
_SAMPLED_FACES, _DISTANCES = 256, 10**7


class Part(NamedTuple):
    """Connected triangles of a piece."""

    piece: int
    triangles: np.ndarray
    hull: np.ndarray | None
    """Its vertices, if it is convex. `triangles` are then the hull's."""


def is_convex(mesh: trimesh.Trimesh) -> bool:
    """Whether the mesh is the whole surface of its hull. An open box lies on its hull, but lacks the lid."""
    hull = convex_hull(mesh.vertices)
    planes = ConvexHull(hull.vertices).equations
    centres = mesh.triangles_center[:: len(mesh.faces) // min(2000, _DISTANCES // len(planes) + 1) + 1]
    depths_m = -(centres @ planes[:, :3].T + planes[:, 3]).max(1)
    # PartNet's meshes have each face twice, once for each side.
    area, is_flat = mesh.area_faces[mesh.unique_faces()].sum(), hull.volume < _CONVEX_WITHIN_M * hull.area
    return bool(depths_m.max() < _CONVEX_WITHIN_M and area > (0.48 if is_flat else 0.97) * hull.area)


def connected_parts(pieces: Sequence[trimesh.Trimesh]) -> list[Part]:
    """The largest parts, and then all that is left of each piece as one."""
    found = []
    for index, piece in enumerate(pieces):
        graph = coo_array((np.ones(len(piece.edges)), piece.edges.T), (len(piece.vertices),) * 2)
        faces = np.flatnonzero(piece.unique_faces() & piece.nondegenerate_faces(1e-6))
        labels = connected_components(graph, directed=False)[1][piece.faces[faces, 0]]
        order, areas = np.argsort(labels, kind="stable"), np.array(piece.area_faces)
        groups = np.split(faces[order], np.flatnonzero(np.diff(labels[order])) + 1)
        found += [(areas[group].sum(), index, group) for group in groups if len(group)]
    large = set(heapq.nlargest(_PARTS, range(len(found)), key=lambda row: found[row][0]))
    parts, rest = [], dict[int, list[np.ndarray]]()
    for row, (_, index, faces) in enumerate(found):
        if row not in large:
            rest.setdefault(index, []).append(faces)
            continue
        used, corners = np.unique(pieces[index].faces[faces], return_inverse=True)
        mesh = trimesh.Trimesh(pieces[index].vertices[used], corners.reshape(-1, 3), process=False)
        hull = convex_hull(mesh.vertices) if is_convex(mesh) else None
        parts.append(Part(index, np.array((hull or mesh).triangles), np.array(hull.vertices) if hull else None))
    return parts + [Part(index, pieces[index].triangles[np.concatenate(faces)], None) for index, faces in rest.items()]


def convex_shapes(parts: list[Part], floors_m: list[float], report: Callable[[float], None]) -> list[np.ndarray]:
    """The vertices of each shape. The triangles of a floor share theirs with no others, so that it stays flat."""
    floors, others = dict[float, list[np.ndarray]](), []
    for triangles in (part.triangles for part in parts if part.hull is None):
        normals = trimesh.unitize(trimesh.triangles.cross(triangles * 1000))
        for height_m in floors_m:
            on_floor = np.abs(triangles[..., 2] - height_m).max(1) < _LEVEL_WITHIN_M
            floors.setdefault(height_m, []).append(_prisms(triangles[on_floor], np.array([[0.0, 0.0, 1.0]])))
            triangles, normals = triangles[~on_floor], normals[~on_floor]
        others.append(_prisms(triangles, normals))
    others = [*others[:_PARTS], np.vstack(others[_PARTS:])] if len(others) > _PARTS else others
    return [
        *(part.hull for part in parts if part.hull is not None),
        *_cover(list(map(np.vstack, floors.values())), _FLOOR_SHAPES, lambda share: report(share / 3)),
        *_cover(others, _OTHER_SHAPES, lambda share: report((1 + 2 * share) / 3)),
    ]


def _prisms(triangles: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """[F, 6, 3]: each triangle, and then its copy behind it."""
    depths_m = np.where(normals[:, 2:] < -0.1, _UNDERSIDE_SKIN_M, _SKIN_M)
    return np.hstack([triangles, triangles - (depths_m * normals)[:, None]])


def _cover(clusters: list[np.ndarray], most: int, report: Callable[[float], None]) -> list[np.ndarray]:
    """Hulls of clusters of prisms. The one that holds the most empty space is split, until none holds any."""
    heap: list[tuple[float, int, np.ndarray, np.ndarray]] = []
    serial = itertools.count()

    def add(prisms: np.ndarray) -> None:
        hull = ConvexHull(prisms.reshape(-1, 3))
        filled_m3 = trimesh.triangles.area(prisms[:, :3]) @ np.linalg.norm(prisms[:, 0] - prisms[:, 3], axis=1)
        heapq.heappush(heap, (filled_m3 - hull.volume, next(serial), prisms, hull.points[hull.vertices]))

    for prisms in filter(len, clusters):
        add(prisms)
    while heap and len(heap) < most and -heap[0][0] > _NEGLIGIBLE_M3:
        report(len(heap) / most)
        _, number, prisms, vertices = heapq.heappop(heap)
        splits = [side for side in _splits(prisms) if side.any() and not side.all()]
        if not splits:
            heapq.heappush(heap, (0.0, number, prisms, vertices))
            continue
        best = min(splits, key=lambda side: _bulk(prisms, side) + _bulk(prisms, ~side))
        add(prisms[best])
        add(prisms[~best])
    return [vertices for *_, vertices in sorted(heap, key=lambda entry: entry[1])]


def _splits(prisms: np.ndarray) -> Iterator[np.ndarray]:
    """Ways to halve a cluster: by the plane of its largest face, by place, and by direction."""
    centres, areas = prisms[:, :3].mean(1), trimesh.triangles.area(prisms[:, :3])
    normals, largest = trimesh.unitize(prisms[:, 0] - prisms[:, 3]), areas.argmax()
    in_plane = np.abs((prisms[:, :3] - centres[largest]) @ normals[largest]).max(1) < _LEVEL_WITHIN_M
    if areas[in_plane].sum() > 0.05 * areas.sum():
        yield in_plane
    for values in (*centres.T, *normals.T, *np.abs(normals).T):
        if np.ptp(values) > 1e-6:
            yield values > (values.min() + values.max()) / 2


def _bulk(prisms: np.ndarray, side: np.ndarray) -> float:
    """A quick stand-in for the volume of some prisms' hull: that of the ellipsoid of their spread."""
    rows = np.flatnonzero(side)
    points = prisms[rows[:: len(rows) // _SAMPLED_FACES + 1]].reshape(-1, 3)
    points = points - points.mean(0)
    return float(np.sqrt(abs(np.linalg.det(points.T @ points / len(points)))))
