"""Keeping objects within their support, as seen from above."""

import functools

import numpy as np
import shapely
from scipy.spatial import ConvexHull

from cluttergen.assets.object_asset import ObjectAsset
from cluttergen.assets.poses import Pose
from cluttergen.assets.supports import SLOT_M, Support

_ALLOWED_M = 0.002
_PUSHES = 8


class Outline:
    """A support from above. Make one with `outline_of`."""

    def __init__(self, support: Support) -> None:
        hulls = [support.mesh.vertices] if support.shape is None else support.shape.source_hulls
        shadows = shapely.convex_hull([shapely.multipoints(hull[:, :2]) for hull in hulls])
        whole = shapely.union_all(shapely.buffer(shadows, SLOT_M / 2, join_style="mitre"))
        self._area = whole.buffer(_ALLOWED_M - SLOT_M / 2, join_style="mitre")
        self._edges = ConvexHull(np.vstack(hulls)[:, :2]).equations
        shapely.prepare(self._area)

    def holds(self, item: ObjectAsset, pose: Pose) -> bool:
        return bool(self._area.covers(shapely.convex_hull(shapely.linestrings(pose.apply(item.prepared_hull)[:, :2]))))

    def pushed_in(self, item: ObjectAsset, pose: Pose) -> Pose:
        """The pose, slid inwards until the item is within the outline's convex hull, if it fits there."""
        normals, shift = self._edges[:, :2], np.zeros(2)
        beyond_m = (pose.apply(item.prepared_hull)[:, :2] @ normals.T).max(0) + self._edges[:, 2]
        for _ in range(_PUSHES):
            left_m = beyond_m + normals @ shift
            shift -= max(left_m.max(), 0) * normals[left_m.argmax()]
        return pose._replace(position=tuple(np.add(pose.position, (*shift, 0)).tolist()))


outline_of = functools.lru_cache(maxsize=64)(Outline)
