"""Check that an object's real contact points are supported. Its hull spans the gaps, and could rest on an edge."""

import numpy as np
from scipy.spatial import ConvexHull, QhullError

from cluttergen.assets.poses import Pose
from common.sim.bullet import Client

_ABOVE_M, _BELOW_M = 0.003, 0.005
"""The span, about a foot, in which there must be something to stand on."""
_SAFE_M = 0.005


def is_supported(client: Client, feet: np.ndarray, pose: Pose) -> bool:
    """Whether the feet that have something under them surround the centre of mass. The body itself must be away."""
    probes = pose.apply(feet)
    around = probes[:, :2] - pose.position[:2]
    # A little farther out than the feet, since one on the very edge would slip off.
    probes[:, :2] += _SAFE_M * around / np.maximum(np.linalg.norm(around, axis=1, keepdims=True), _SAFE_M)
    hits = client.rayTestBatch(np.add(probes, (0, 0, _ABOVE_M)).tolist(), np.add(probes, (0, 0, -_BELOW_M)).tolist())
    held = np.array([hit[0] >= 0 for hit in hits])
    # A narrow object is never far from tipping, so it need keep only half of what it has on a flat table.
    return bool(held.all() or depth_inside_m(around[held]) > np.clip(depth_inside_m(around) / 2, 0, _SAFE_M))


def depth_inside_m(points: np.ndarray) -> float:
    """How far inside the points' hull the origin is."""
    try:
        return float(-ConvexHull(points).equations[:, 2].max())
    except (QhullError, ValueError):  # There are too few, or they lie in a line.
        return -np.inf
