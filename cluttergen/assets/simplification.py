"""A few points that stand for a whole mesh."""

import numpy as np
import trimesh
from scipy.optimize import linprog
from scipy.spatial import ConvexHull, HalfspaceIntersection, QhullError

from common.geometry.convex_decomposition import convex_hull

_FLATTENED_M = 0.0015
_HULL_VERTICES, _BASE_VERTICES = 128, 12
_HULL_ERROR_M = 0.001
"""A hull gains vertices until the source sticks out by no more. Two such errors and a release's overlap make 3 mm."""
_DENSE_VERTICES, _DENSE_ERROR_M = 4096, 0.00005
_BLOCK = 256
"""Points whose distances to every plane fit in the CPU's cache."""
_POINTS, _OUTLINE_POINTS = 2048, 16
_FEET, _FOOT_HEIGHT_M, _FOOT_SPACING_M = 48, 0.001, 0.005


def hull_vertices(vertices: np.ndarray) -> np.ndarray:
    """The vertices of a piece's hull. Nearly all of a smooth scan's are on it, and those are thinned to 0.05 mm."""
    points = np.array(convex_hull(vertices).vertices)
    if len(points) <= _DENSE_VERTICES:
        return points
    # Quickhull, stopped early: in each round, every face gains the point that is farthest outside it.
    kept, outside = np.array(convex_hull(points[_outermost(points, [], 8)]).vertices), points
    while len(outside):
        planes = ConvexHull(kept).equations
        faces, distances = np.empty(len(outside), int), np.empty(len(outside))
        for block in (slice(start, start + _BLOCK) for start in range(0, len(outside), _BLOCK)):
            heights = np.insert(outside[block], 3, 1, axis=1) @ planes.T
            faces[block], distances[block] = heights.argmax(1), heights.max(1)
        far = np.argsort(-distances, kind="stable")[: np.count_nonzero(distances > _DENSE_ERROR_M)]
        outside, farthest = outside[far], np.unique(faces[far], return_index=True)[1]
        kept, outside = np.vstack([kept, outside[farthest]]), np.delete(outside, farthest, axis=0)
    return kept


def simplified_hull(vertices: np.ndarray) -> np.ndarray:
    """A few of the hull's vertices, with a flat base. A scan's uneven base would rock for longer than an attempt."""
    vertices = np.array(convex_hull(vertices).vertices)
    lowest, height = vertices[:, 2].min(), np.ptp(vertices[:, 2])
    on_base = vertices[:, 2] < lowest + min(_FLATTENED_M, height / 3)
    vertices[on_base, 2] = lowest
    kept = list(np.flatnonzero(on_base)[_outermost(vertices[on_base, :2], [], _BASE_VERTICES)])
    return vertices[_outermost(vertices, kept, _HULL_VERTICES, _HULL_ERROR_M)]


def thinned_hull(vertices: np.ndarray) -> np.ndarray:
    """A few of the hull's vertices, beyond which the others stick out by a third of a millimetre."""
    vertices = np.array(convex_hull(vertices).vertices)
    return vertices[_outermost(vertices, [], _HULL_VERTICES, _HULL_ERROR_M / 3)]


def inset_hull(vertices: np.ndarray, depth_m: float) -> np.ndarray:
    """The hull with each face moved inwards by `depth_m`, or by less if it is too thin for that. Negative grows it."""
    planes = np.unique(ConvexHull(1000 * vertices).equations.round(9), axis=0)
    # The largest ball in the hull, in millimetres.
    *centre, radius = linprog([0, 0, 0, -1], np.insert(planes[:, :3], 3, 1, 1), -planes[:, 3], bounds=(None, None)).x
    planes[:, 3] += min(1000 * depth_m, 0.9 * radius)
    corners = HalfspaceIntersection(planes, np.array(centre), qhull_options="QJ").intersections
    return np.array(convex_hull(np.unique(corners.round(3), axis=0) / 1000).vertices)


def _outermost(points: np.ndarray, kept: list[int], count: int, error: float = 1e-5) -> list[int]:
    """Add to `kept` the extremes on each axis, and then always the point that is farthest outside their hull."""
    kept = list(dict.fromkeys([*kept, *points.argmin(0), *points.argmax(0)]))
    while len(kept) < min(count, len(points)):
        try:
            planes = ConvexHull(points[kept]).equations
            distances = (points @ planes[:, :-1].T + planes[:, -1]).max(1)
        except QhullError:  # Those so far lie in a line or a plane.
            distances = np.linalg.norm(points[:, None] - points[kept], axis=2).min(1)
        if distances.max() < error:
            break
        kept.append(int(distances.argmax()))
    return kept


def foot_points(vertices: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Points spread over the edges of a mesh's lowest parts, with their outline among them."""
    lowest = vertices[:, 2].min()
    low = vertices[:, 2] < lowest + _FOOT_HEIGHT_M
    ends = vertices[edges[low[edges].all(1)]]
    steps = (np.linalg.norm(ends[:, 0] - ends[:, 1], axis=1) // _FOOT_SPACING_M).astype(int)
    along = [np.linspace(a, b, count + 2) for (a, b), count in zip(ends[steps > 0], steps[steps > 0], strict=True)]
    points = np.vstack([vertices[low], *along])
    points[:, 2] = lowest
    outline = points[_outermost(points[:, :2], [], _BASE_VERTICES)]
    points = np.vstack([outline, points])
    return points[spread_from_above(points, _FEET, len(outline))]


def surface_points(mesh: trimesh.Trimesh) -> np.ndarray:
    """See `ObjectAsset.points`."""
    import open3d  # It takes seconds to import, and a cached pool does not need it.

    vectors = open3d.utility
    vectors.random.seed(0)
    surface = open3d.geometry.TriangleMesh(
        vectors.Vector3dVector(np.array(mesh.vertices)), vectors.Vector3iVector(np.array(mesh.faces))
    )
    outline = mesh.vertices[_outermost(np.array(mesh.vertices[:, :2]), [], _OUTLINE_POINTS)]
    points = np.vstack([outline, np.asarray(surface.sample_points_uniformly(_POINTS - len(outline)).points)])
    return points[spread_from_above(points, _POINTS, len(outline))].astype(np.float32)


def spread_from_above(points: np.ndarray, count: int, first: int = 0) -> list[int]:
    """`count` indices in farthest-point order as seen from above. The `first` points come before the others."""
    order, gaps, squashed = [], np.full(len(points), np.inf), points * (1, 1, 0.1)
    for rank in range(min(count, len(points))):
        order.append(int(gaps[: first if rank < first else None].argmax()))
        gaps = np.minimum(gaps, np.square(squashed - squashed[order[-1]]).sum(1))
    return order
