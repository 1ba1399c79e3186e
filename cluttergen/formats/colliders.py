"""The convex shapes with which objects collide in other simulators."""

import trimesh

from cluttergen.assets.object_asset import MARGIN_M, ObjectAsset
from cluttergen.config import Physics
from common.geometry.convex_decomposition import convex_hull


class Colliders:
    """The shapes that a job's scenes were judged on.

    PyBullet pads each mesh by 1 mm and other simulators do not, so objects that lie on each other would drop by 2 mm
    a layer. Where they do, the exported shapes include that padding.
    """

    def __init__(self, physics: Physics, is_padded: bool) -> None:
        self.physics, self._is_padded = physics, is_padded
        self.name = "padded" if is_padded else physics
        """The stem of their files."""

    def hulls(self, item: ObjectAsset) -> list[trimesh.Trimesh]:
        hulls = [convex_hull(hull) for hull in item.hulls(self.physics)]
        return [padded(hull) for hull in hulls] if self._is_padded else hulls


def padded(hull: trimesh.Trimesh) -> trimesh.Trimesh:
    """With each face moved outwards by PyBullet's margin, and bevels between them."""
    return convex_hull((hull.triangles + MARGIN_M * hull.face_normals[:, None]).reshape(-1, 3))
