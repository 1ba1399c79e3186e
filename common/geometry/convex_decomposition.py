"""Approximating a mesh by convex pieces, since simulators collide only convex shapes.

The surface is cut by planes, and each piece is the convex hull of its triangles, so the pieces contain the whole
surface. Points are scattered in the free space around the mesh, and the piece that covers most of them is cut next.
Cuts along the mesh's own faces are tried first, so a bracket or a bin comes out exact. General libraries round flat
floors off, and take tens of seconds an object.
"""

import functools
import heapq
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import trimesh
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import ConvexHull

_CONVEX_WITHIN_M = 0.001
_LARGEST_COMPONENTS = 200
_DISTANCES = 10**7
"""Distances from points to planes that are computed at once."""
_VOLUME_SAMPLES, _SURFACE_SAMPLES = 20_000, 20_000
_TOLERANCE_SHARE, _TOLERANCES_M = 0.002, (0.0003, 0.002)
"""How far a piece may stand out from the surface: a share of the mesh's diagonal, within these bounds."""
_BALL_SHARE, _BALL_RADII_M = 0.04, (0.002, 0.006)
"""Space is free only where a ball of this radius fits, so that no pieces are spent on bolt holes and seams."""
_BESIDE_FACE_M = 2e-5
"""A cut along a face passes so far in front of it, which leaves the face whole."""
_FACE_CUTS, _LEAST_FACE_SHARE = 4, 0.08
_CONVEX_SHARE = 0.02
"""The side of a cut that has less of the error counts as convex."""
_TRIAL_TRIANGLES, _TRIAL_POINTS = 200, 400
"""Cuts are compared on samples of about this size."""


class Component(NamedTuple):
    """Connected triangles of one of several meshes."""

    mesh_index: int
    triangles: np.ndarray
    hull: np.ndarray | None
    """Its vertices, if it is convex. `triangles` are then the hull's."""


class _Piece(NamedTuple):
    triangles: np.ndarray
    hull: np.ndarray
    covered: np.ndarray
    """The rows of the free points that lie in the hull."""


class FreeSpace:
    """Points that another object could reach. The mesh may be open, and its faces may point either way.

    A point is free if it can be seen from outside, or is above a horizontal surface at one of the heights `floors_m`.
    """

    def __init__(self, triangles: np.ndarray, floors_m: Sequence[float] = ()) -> None:
        (surface, caster), rng = ray_caster(triangles), np.random.default_rng(0)
        diagonal_m = float(np.linalg.norm(surface.extents))
        radius_m = np.clip(_BALL_SHARE * diagonal_m, *_BALL_RADII_M)
        self._volume_samples = rng.uniform(surface.bounds[0], surface.bounds[1], size=(_VOLUME_SAMPLES, 3))
        samples, faces = trimesh.sample.sample_surface(surface, _SURFACE_SAMPLES, seed=0)[:2]
        offsets = 1.02 * radius_m * surface.face_normals[faces]
        centres = np.vstack([self._volume_samples, samples + offsets, samples - offsets])
        nearest = caster.compute_closest_points(centres.astype(np.float32), nthreads=1)
        away, faces = centres - nearest["points"].numpy(), nearest["primitive_ids"].numpy()
        rows = np.flatnonzero(np.linalg.norm(away, axis=1) > radius_m)
        rows = rows[_is_reachable(caster, centres[rows], floors_m)]
        # The balls that touch the surface stand for points between their centres and the tolerance.
        least = np.clip(_TOLERANCE_SHARE * diagonal_m, *_TOLERANCES_M) / radius_m
        shares = np.where(rows < _VOLUME_SAMPLES, 1, least ** np.sqrt(rng.random(len(rows))))[:, None]
        self._in_volume = np.count_nonzero(rows < _VOLUME_SAMPLES)
        self.points, self.away = centres[rows] - (1 - shares) * away[rows], shares * away[rows]
        """[P, 3] each: the points, and the vectors to them from the nearest points of the surface."""
        normals = surface.face_normals[faces[rows]]
        normals *= np.sign((normals * self.away).sum(1, keepdims=True))
        self.planes = np.column_stack([normals, -(normals * triangles[faces[rows], 0]).sum(1)])
        """[P, 4]: the plane of each point's nearest face, facing the point."""

    def covered(self, hulls: Sequence[np.ndarray]) -> np.ndarray:
        """The rows of the points that lie in any of the hulls."""
        return np.flatnonzero(_inside_any(hulls, self.points))

    def covered_share(self, hulls: Sequence[np.ndarray]) -> float:
        """The share of the hulls' volume that is free space."""
        free = np.count_nonzero(self.covered(hulls) < self._in_volume)
        return float(free / (np.count_nonzero(_inside_any(hulls, self._volume_samples)) or 1))

    def bottom_plane(self, rows: np.ndarray) -> np.ndarray:
        """A plane just above the bottom of the hollow that these points fill."""
        normals, surface = self.planes[rows, :3], (self.points - self.away)[rows]
        # Each wall faces another, and only the bottom does not.
        alike = normals[:: len(rows) // _TRIAL_POINTS + 1] @ normals.T
        on_bottom = alike[((alike > 0.85).sum(1) - (alike < -0.85).sum(1)).argmax()] > 0.85
        up = trimesh.unitize(normals[on_bottom].mean(0))
        return np.append(up, -np.quantile(surface[on_bottom] @ up, 0.25) - _CONVEX_WITHIN_M)

    def error(self, rows: np.ndarray) -> float:
        """The cost of covering these points. It is lower if they lie on one side, as one more cut then frees many."""
        away = self.away[rows]
        return float(np.linalg.norm(away, axis=1).sum() - 0.25 * np.linalg.norm(away.sum(0)))


def decompose(mesh: trimesh.Trimesh, max_pieces: int = 16, free: FreeSpace | None = None) -> list[np.ndarray]:
    """The vertices of each convex piece of an object, in metres. `free` is the mesh's free space, if that is known."""
    clusters = [component.triangles for component in components_of([mesh])]
    clusters = clusters if len(clusters) <= max_pieces // 2 else [np.vstack(clusters)]
    free = free or FreeSpace(np.array(mesh.triangles))
    pieces = cut_into_hulls(clusters, free, max_pieces)
    if not len(free.covered(pieces)):
        return pieces
    # A round vessel is best cut into its bottom and a ring of staves, though taking the bottom off gains nothing yet.
    bottom = free.bottom_plane(free.covered([mesh.vertices]))
    with_bottom = cut_into_hulls([side for triangles in clusters for side in _cut(triangles, bottom)], free, max_pieces)
    return min(pieces, with_bottom, key=lambda hulls: free.error(free.covered(hulls)))


def cut_into_hulls(
    clusters: list[np.ndarray],
    free: FreeSpace,
    max_pieces: int,
    floors_m: Sequence[float] = (),
    report: Callable[[float], None] = lambda share: None,
) -> list[np.ndarray]:
    """The vertices of convex pieces for clusters of triangles. No piece rises out of a floor at one of `floors_m`."""
    for height_m in floors_m:
        plane, cut = np.array([0, 0, 1, -height_m - _BESIDE_FACE_M]), []
        for triangles in clusters:
            has_floor = (np.abs(triangles[..., 2] - height_m).max(1) < _CONVEX_WITHIN_M).any()
            cut += _cut(triangles, plane) if has_floor else [triangles]
        clusters = cut
    serial, heap = itertools.count(), list[tuple[float, int, _Piece]]()

    def add(triangles: np.ndarray, rows: np.ndarray) -> None:
        points = triangles.reshape(-1, 3)
        hull = _hull(points)
        piece = _Piece(triangles, hull.points[hull.vertices], rows[_inside(hull, free.points[rows])])
        heapq.heappush(heap, (-free.error(piece.covered), next(serial), piece))

    for triangles in clusters:
        add(triangles, np.arange(len(free.points)))
    while heap and len(heap) < max_pieces and heap[0][0] < 0:
        report(len(heap) / max_pieces)
        _, number, piece = heapq.heappop(heap)
        if len(halves := _cut(piece.triangles, _best_plane(piece, free))) < 2:
            heapq.heappush(heap, (0.0, number, piece))
            continue
        for triangles in halves:
            add(triangles, piece.covered)
    return [np.array(convex_hull(piece.hull).vertices) for *_, piece in sorted(heap, key=lambda entry: entry[1])]


def convex_hull(vertices: np.ndarray) -> trimesh.Trimesh:
    """The hull, given a hair of thickness if the vertices lie in a plane."""
    if np.linalg.matrix_rank(vertices - vertices.mean(0), tol=1e-6) < 3:
        vertices = (vertices[:, None] + 1e-4 * np.vstack([np.eye(3), -np.eye(3)])).reshape(-1, 3)
    # trimesh drops faces below a fixed area, which in metres are many of a scan's.
    return trimesh.convex.convex_hull(1000 * vertices).apply_scale(0.001)


def is_convex(mesh: trimesh.Trimesh) -> bool:
    """Whether the mesh is the whole surface of its hull. An open box lies on its hull, but lacks the lid."""
    hull = convex_hull(mesh.vertices)
    planes = ConvexHull(hull.vertices).equations
    centres = mesh.triangles_center[:: len(mesh.faces) // min(2000, _DISTANCES // len(planes) + 1) + 1]
    depths_m = -(centres @ planes[:, :3].T + planes[:, 3]).max(1)
    # PartNet's meshes have each face twice, once for each side.
    area, is_flat = mesh.area_faces[mesh.unique_faces()].sum(), hull.volume < _CONVEX_WITHIN_M * hull.area
    return bool(depths_m.max() < _CONVEX_WITHIN_M and area > (0.48 if is_flat else 0.97) * hull.area)


def components_of(meshes: Sequence[trimesh.Trimesh]) -> list[Component]:
    """The largest connected components, and then all that is left of each mesh as one."""
    found = []
    for index, whole in enumerate(meshes):
        graph = coo_array((np.ones(len(whole.edges)), whole.edges.T), (len(whole.vertices),) * 2)
        faces = np.flatnonzero(whole.unique_faces() & whole.nondegenerate_faces(1e-6))
        labels = connected_components(graph, directed=False)[1][whole.faces[faces, 0]]
        order, areas = np.argsort(labels, kind="stable"), np.array(whole.area_faces)
        groups = np.split(faces[order], np.flatnonzero(np.diff(labels[order])) + 1)
        found += [(areas[group].sum(), index, group) for group in groups if len(group)]
    large = set(heapq.nlargest(_LARGEST_COMPONENTS, range(len(found)), key=lambda row: found[row][0]))
    components, rest = [], dict[int, list[np.ndarray]]()
    for row, (_, index, faces) in enumerate(found):
        if row not in large:
            rest.setdefault(index, []).append(faces)
            continue
        used, corners = np.unique(meshes[index].faces[faces], return_inverse=True)
        mesh = trimesh.Trimesh(meshes[index].vertices[used], corners.reshape(-1, 3), process=False)
        hull = convex_hull(mesh.vertices) if is_convex(mesh) else None
        components.append(
            Component(index, np.array((hull or mesh).triangles), np.array(hull.vertices) if hull else None)
        )
    rests = {index: meshes[index].triangles[np.concatenate(faces)] for index, faces in rest.items()}
    return components + [Component(index, triangles, None) for index, triangles in rests.items()]


def ray_caster(triangles: np.ndarray) -> tuple[trimesh.Trimesh, Any]:
    """The triangles as a mesh, and as Open3D's `RaycastingScene`."""
    import open3d  # It takes seconds to import.

    mesh = trimesh.Trimesh(**trimesh.triangles.to_kwargs(triangles), process=False)
    caster: Any = open3d.t.geometry.RaycastingScene(nthreads=1)
    caster.add_triangles(mesh.vertices.astype(np.float32), mesh.faces.astype(np.uint32))
    return mesh, caster


def rays(starts: np.ndarray, directions: Any) -> np.ndarray:
    return np.concatenate(np.broadcast_arrays(starts, directions), axis=-1, dtype=np.float32)


def _best_plane(piece: _Piece, free: FreeSpace) -> np.ndarray:
    """The cut with the least error times concave area, so that it pays to cut a convex part off a bin."""
    rows = piece.covered[:: len(piece.covered) // _TRIAL_POINTS + 1]
    points, areas = free.points[rows], trimesh.triangles.area(piece.triangles)
    largest = np.argsort(-areas, kind="stable")
    sample = np.union1d(largest[:_TRIAL_TRIANGLES], largest[:: len(areas) // _TRIAL_TRIANGLES + 1])
    triangles, areas = piece.triangles[sample], areas[sample]
    starts, ends = triangles.reshape(-1, 3), np.roll(triangles, 1, axis=1).reshape(-1, 3)

    def cost(plane: np.ndarray) -> float:
        before, after, sides = (each @ plane[:3] + plane[3] for each in (starts, ends, points))
        if not (crossing := before * after < 0).any() and len(np.unique(before > 0)) == 1:
            return np.inf
        along = (before[crossing] / (before - after)[crossing])[:, None]
        crossings, heights = starts[crossing] + along * (ends - starts)[crossing], before.reshape(-1, 3)
        errors, side_areas = np.zeros(2), np.zeros(2)
        for side, sign in enumerate((1, -1)):
            hull, near = _hull(np.vstack([starts[sign * before >= 0], crossings])), sign * sides > 0
            errors[side] = free.error(rows[near][_inside(hull, points[near])])
            side_areas[side] = areas @ ((sign * heights).clip(0).sum(1) / (np.abs(heights).sum(1) + 1e-12))
        return errors.sum() * side_areas[errors > _CONVEX_SHARE * errors.sum()].sum()

    return min(_planes(piece, free, rows), key=cost)


def _planes(piece: _Piece, free: FreeSpace, rows: np.ndarray) -> Iterator[np.ndarray]:
    """Cuts to try: along the faces beside the covered points, through the hollow, and across each principal axis."""
    planes = free.planes[rows]
    _, first, counts = np.unique(
        (planes * (200, 200, 200, 5000)).round(), return_index=True, return_counts=True, axis=0
    )
    for rank in np.argsort(-counts, kind="stable")[:_FACE_CUTS]:
        if counts[rank] >= _LEAST_FACE_SHARE * len(rows):
            yield planes[first[rank]] - (0, 0, 0, _BESIDE_FACE_M)
    across = np.linalg.svd(planes[:, :3] - planes[:, :3].mean(0), full_matrices=False)[2][0]
    yield np.append(across, -across @ free.points[rows].mean(0))
    for axis in np.linalg.svd(piece.hull - piece.hull.mean(0), full_matrices=False)[2]:
        yield np.append(axis, -((piece.hull @ axis).min() + (piece.hull @ axis).max()) / 2)


def _cut(triangles: np.ndarray, plane: np.ndarray) -> list[np.ndarray]:
    """The triangles on each side of the plane that has any."""
    soup, normal = trimesh.triangles.to_kwargs(triangles), plane[:3]
    cut = functools.partial(trimesh.intersections.slice_faces_plane, **soup, plane_origin=-plane[3] * normal)
    sides = cut(plane_normal=normal), cut(plane_normal=-normal)
    return [points[corners] for points, corners, *_ in sides if len(corners)]


def _hull(points: np.ndarray) -> ConvexHull:
    """Joggled, so that flat pieces have one too."""
    return ConvexHull(np.resize(points, (max(len(points), 4), 3)), qhull_options="QJ")


def _inside(hull: ConvexHull, points: np.ndarray) -> np.ndarray:
    inside = ((points > hull.min_bound) & (points < hull.max_bound)).all(1)
    rows = np.flatnonzero(inside)
    for block in np.array_split(rows, len(rows) * len(hull.equations) // _DISTANCES + 1):
        inside[block] = (points[block] @ hull.equations[:, :3].T + hull.equations[:, 3] < 0).all(1)
    return inside


def _inside_any(hulls: Sequence[np.ndarray], points: np.ndarray) -> np.ndarray:
    return np.any([_inside(_hull(hull), points) for hull in hulls], axis=0)


def _is_reachable(caster: Any, points: np.ndarray, floors_m: Sequence[float]) -> np.ndarray:
    below_m = points[:, 2] - caster.cast_rays(rays(points, (0, 0, -1)), nthreads=1)["t_hit"].numpy()
    reachable = (np.abs(below_m[:, None] - floors_m) < _CONVEX_WITHIN_M).any(1)
    for direction in (*np.eye(3), *-np.eye(3), *trimesh.creation.icosphere(0).face_normals):
        if len(rows := np.flatnonzero(~reachable)):
            reachable[rows] = ~caster.test_occlusions(rays(points[rows], direction), nthreads=1).numpy()
    return reachable
