"""The faces on which an object can lie, found by setting it down on each."""

import contextlib
import math

import numpy as np
import pybullet

from cluttergen.assets.object_asset import MARGIN_M, ObjectAsset
from cluttergen.assets.physics import clear, run_for
from cluttergen.assets.poses import Pose, tilt_of
from cluttergen.assets.resting import add_floor
from cluttergen.assets.sources import convex_hull
from common.sim.bullet import Client

MAX_FACES = 8

_LARGEST_FACETS, _ROUNDS, _WAIT_S = 10, 3, 0.5
_STEADY_M = 0.0006
_DISTINCT_RAD, _LEAST_TIPPING_RAD = math.radians(25), math.radians(9)
_TOUCHING_M = 0.001
_DIRECTIONS = np.array([(math.cos(angle), math.sin(angle)) for angle in np.linspace(0, 2 * math.pi, 16, False)])


def find_up_axes(item: ObjectAsset) -> np.ndarray:
    """[F, 3]: what points up in each stable pose, in the source's frame. The first is as the item is set down."""
    vertices, hull = np.vstack(item.source_hulls), convex_hull(item.prepared_hull)
    largest = -hull.face_normals[np.argsort(-hull.area_faces)[:_LARGEST_FACETS]]
    found, tried = [item.body_from_source @ item.resting_from_source[2]], list[np.ndarray]()
    with contextlib.closing(Client(pybullet)) as client:
        clear(client)
        add_floor(client)
        body = client.loadURDF(str(item.urdf("source")))
        for start in (*item.body_from_source.T, *-item.body_from_source.T, *largest):
            if _is_new(start, [*found, *tried]):
                tried.append(start)
                up = _rest(client, body, vertices, start)
                if up is not None and _is_new(up, found) and tipping_angle(vertices, up) > _LEAST_TIPPING_RAD:
                    found.append(up)
    return np.array(found[:MAX_FACES]) @ item.body_from_source


def tipping_angle(vertices: np.ndarray, up: np.ndarray) -> float:
    """How far a body can lean before it falls over. `vertices` are about its centre of mass."""
    points = tilt_of(up).apply(vertices)
    feet = points[points[:, 2] < points[:, 2].min() + _TOUCHING_M]
    return math.atan2((feet[:, :2] @ _DIRECTIONS.T).max(0).min(), -points[:, 2].min())


def _is_new(up: np.ndarray, known: list[np.ndarray]) -> bool:
    return all(up @ other < math.cos(_DISTINCT_RAD) for other in known)


def _rest(client: Client, body: int, vertices: np.ndarray, up: np.ndarray) -> np.ndarray | None:
    """Set the body down again as it came to lie, until it stays put. None if it never does."""
    corners = vertices[[*vertices.argmin(0), *vertices.argmax(0)]]
    for _ in range(_ROUNDS):
        before = Pose((0, 0, MARGIN_M - (vertices @ up).min()), tuple(tilt_of(up).as_quat()))
        client.resetBasePositionAndOrientation(body, *before)
        run_for(client, _WAIT_S)
        after = Pose(*client.getBasePositionAndOrientation(body))
        up = after.rotation[2]
        if np.linalg.norm(after.apply(corners) - before.apply(corners), axis=1).max() < _STEADY_M:
            return up
        run_for(client, _WAIT_S)
        up = Pose(*client.getBasePositionAndOrientation(body)).rotation[2]
    return None
