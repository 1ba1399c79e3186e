"""The poses in which an object rests on a table, found by setting it down in PyBullet."""

import contextlib
import functools
import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pybullet
from scipy.spatial.transform import Rotation

from cluttergen.assets.object_asset import MARGIN_M, ObjectAsset, main_friction, rigid_urdf
from cluttergen.assets.physics import STABLE_DRIFT_M, STABLE_WAIT_S, clear, run_for
from cluttergen.assets.poses import Pose, tilt_of
from cluttergen.assets.sources import Source
from common.cli.stdout import quiet_stdout
from common.geometry.convex_decomposition import convex_hull
from common.sim.bullet import Client

_ROUNDS = 4
_LEVEL_M = 0.0002
"""An object whose points move less than this stands as it is."""
_CREEP_M_S = STABLE_DRIFT_M / 3 / STABLE_WAIT_S
_STEADY_M = 0.6 * STABLE_DRIFT_M
"""With room to spare, since how far an object creeps changes with its place and yaw."""
_MAX_FACES, _LARGEST_FACETS = 8, 10
_FACE_WAIT_S, _FACE_DRIFT_M = 0.5, 0.0006
_DISTINCT_RAD, _LEAST_TIPPING_RAD = math.radians(25), math.radians(9)
_TOUCHING_M = 0.001
_DIRECTIONS = np.array([(math.cos(angle), math.sin(angle)) for angle in np.linspace(0, 2 * math.pi, 16, False)])

Loader = Callable[[Client, Pose], int]
"""Adds the object with its centre of mass at a pose, and returns its id."""


def find_rest(source: Source, hulls: list[np.ndarray], urdf: Path | None, scale: float) -> tuple[np.ndarray, bool]:
    """The tilt [3, 3] that the object takes when it is set down upright, and whether it then stays put.

    `hulls` are about its centre of mass. `urdf` is the user's own file, if that is what their simulator will load.
    """

    def load_own(client: Client, pose: Pose) -> int:
        position, flags = pose.apply(-source.centre_of_mass_m), pybullet.URDF_IGNORE_VISUAL_SHAPES
        body = client.loadURDF(str(urdf), position, pose.quaternion_xyzw, globalScaling=scale, flags=flags)
        set_joints(client.id, body, source.joints)
        return body

    load = load_own if urdf else _loader(rigid_urdf(hulls, source.mass_kg, main_friction(hulls, source.frictions)))
    # PyBullet warns at length about links with no mass and meshes with no texture.
    with quiet_stdout(discard=True), contextlib.closing(Client(pybullet)) as client:
        forget_meshes(client)
        tilt, drift_m = _set_down(client, load, np.vstack(hulls), np.eye(3), STABLE_WAIT_S)
    return tilt, bool(drift_m < _STEADY_M)


def stable_up_axes(item: ObjectAsset) -> np.ndarray:
    """[F, 3]: what points up on each stable face, in the source's frame. The first is as the item is set down."""
    vertices, hull = np.vstack(item.source_hulls), convex_hull(item.prepared_hull)
    largest = -hull.face_normals[np.argsort(-hull.area_faces)[:_LARGEST_FACETS]]
    found, tried = [item.body_from_source @ item.resting_from_source[2]], list[np.ndarray]()
    with contextlib.closing(Client(pybullet)) as client:
        set_down = functools.partial(_set_down, client, _loader(item.urdf("source")), vertices)
        for start in (*item.body_from_source.T, *-item.body_from_source.T, *largest):
            if _is_new(start, [*found, *tried]):
                tried.append(start)
                (*_, up), drift_m = set_down(tilt_of(start).as_matrix(), _FACE_WAIT_S)
                if drift_m < _FACE_DRIFT_M and _is_new(up, found) and tipping_angle(vertices, up) > _LEAST_TIPPING_RAD:
                    found.append(up)
    return np.array(found[:_MAX_FACES]) @ item.body_from_source


def tipping_angle(vertices: np.ndarray, up: np.ndarray) -> float:
    """How far a body can lean before it falls over. `vertices` are about its centre of mass."""
    points = tilt_of(up).apply(vertices)
    feet = points[points[:, 2] < points[:, 2].min() + _TOUCHING_M]
    return math.atan2((feet[:, :2] @ _DIRECTIONS.T).max(0).min(), -points[:, 2].min())


def forget_meshes(client: Client) -> None:
    """PyBullet remembers meshes by file name, and the user may have changed one."""
    client.setPhysicsEngineParameter(enableFileCaching=0)
    client.setPhysicsEngineParameter(enableFileCaching=1)


def set_joints(client_id: int, body: int, positions: dict[str, float]) -> None:
    """PyBullet's default motors then hold them."""
    for joint in range(pybullet.getNumJoints(body, client_id)):
        name = pybullet.getJointInfo(body, joint, client_id)[1].decode(errors="replace")
        if name in positions:
            pybullet.resetJointState(body, joint, positions[name], physicsClientId=client_id)


def _set_down(
    client: Client, load: Loader, vertices: np.ndarray, tilt: np.ndarray, wait_s: float
) -> tuple[np.ndarray, float]:
    """Set it down, and again as it came to lie, until it hardly moves. Returns the best tilt, and its drift there."""
    corners, tried = vertices[[*vertices.argmin(0), *vertices.argmax(0)]], []
    for _ in range(_ROUNDS):
        clear(client)
        table = client.createCollisionShape(pybullet.GEOM_BOX, halfExtents=(3, 3, 0.35))
        client.createMultiBody(0, table, basePosition=(0, 0, -0.35))
        pose = Pose((0, 0, MARGIN_M - (vertices @ tilt[2]).min()), tuple(Rotation.from_matrix(tilt).as_quat()))
        turn, drift_m = _watch(client, load(client, pose), pose.apply(corners), wait_s)
        tried.append((tilt, drift_m))
        if drift_m < _LEVEL_M or (len(tried) > 1 and drift_m < _CREEP_M_S * wait_s):
            break
        tilt = tilt_of((turn @ tilt)[2]).as_matrix()
    return min(tried, key=lambda trial: trial[1])


def _loader(urdf: Path) -> Loader:
    return lambda client, pose: client.loadURDF(str(urdf), *pose)


def _is_new(up: np.ndarray, known: list[np.ndarray]) -> bool:
    return all(up @ other < math.cos(_DISTINCT_RAD) for other in known)


def _watch(client: Client, body: int, corners: np.ndarray, wait_s: float) -> tuple[np.ndarray, float]:
    """Let the body go. Returns the rotation that it made, and how far a corner or a link moved."""

    def state() -> tuple[Pose, np.ndarray]:
        links = [client.getLinkState(body, link)[0] for link in range(client.getNumJoints(body))]
        return Pose(*client.getBasePositionAndOrientation(body)), np.reshape(links, (-1, 3))

    before, links_before = state()
    run_for(client, wait_s)
    after, links_after = state()
    moves = [after.apply((corners - before.position) @ before.rotation) - corners, links_after - links_before]
    return after.rotation @ before.rotation.T, float(np.linalg.norm(np.vstack(moves), axis=1).max())
