"""How an object comes to rest on a table, found with the very file that a user's simulator will load."""

import contextlib
from pathlib import Path

import numpy as np
import pybullet
from scipy.spatial.transform import Rotation

from cluttergen.assets.object_asset import MARGIN_M, main_friction, rigid_urdf
from cluttergen.assets.physics import STABLE_DRIFT_M, STABLE_WAIT_S, clear, run_for
from cluttergen.assets.poses import Pose, tilt_of
from cluttergen.assets.sources import Source
from common.cli.stdout import quiet_stdout
from common.sim.bullet import Client

_ROUNDS = 4
_LEVEL_M = 0.0002
"""An object whose points move less than this stands as it is."""
_STEADY_M = 0.6 * STABLE_DRIFT_M
"""With room to spare, since how far an object creeps changes with its place and yaw."""


def find_rest(source: Source, hulls: list[np.ndarray], urdf: Path | None, scale: float) -> tuple[np.ndarray, bool]:
    """The tilt [3, 3] at which the object rests, and whether it stays put there. `hulls` are about its centre of mass.

    It is set down and left for 2 s, then set down again as it came to lie, until it hardly moves.
    """
    vertices, tilt = np.vstack(hulls), np.eye(3)
    corners = vertices[[*vertices.argmin(0), *vertices.argmax(0)]]
    file, tried = urdf or rigid_urdf(hulls, source.mass_kg, main_friction(hulls, source.frictions)), []
    # PyBullet warns at length about links with no mass and meshes with no texture.
    with quiet_stdout(discard=True), contextlib.closing(Client(pybullet)) as client:
        forget_meshes(client)
        for _ in range(_ROUNDS):
            clear(client)
            add_floor(client)
            centre = np.array([0, 0, MARGIN_M - (vertices @ tilt[2]).min()])
            quaternion = Rotation.from_matrix(tilt).as_quat()
            if urdf is None:
                body = client.loadURDF(str(file), centre, quaternion)
            else:
                body = _load(client, urdf, Pose(centre - tilt @ source.centre_of_mass_m, quaternion), scale, source)
            turn, drift_m = _watch(client, body, corners @ tilt.T + centre)
            tried.append((drift_m, tilt))
            if drift_m < _LEVEL_M or (len(tried) > 1 and drift_m < STABLE_DRIFT_M / 3):
                break
            tilt = tilt_of((turn @ tilt)[2]).as_matrix()
    drift_m, tilt = min(tried, key=lambda trial: trial[0])
    return tilt, bool(drift_m < _STEADY_M)


def add_floor(client: Client) -> None:
    """A wide table with its top at z = 0."""
    shape = client.createCollisionShape(pybullet.GEOM_BOX, halfExtents=(3, 3, 0.35))
    client.createMultiBody(0, shape, basePosition=(0, 0, -0.35))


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


def _load(client: Client, urdf: Path, pose: Pose, scale: float, source: Source) -> int:
    body = client.loadURDF(str(urdf), *pose, globalScaling=scale, flags=pybullet.URDF_IGNORE_VISUAL_SHAPES)
    set_joints(client.id, body, source.joints)
    return body


def _watch(client: Client, body: int, corners: np.ndarray) -> tuple[np.ndarray, float]:
    """Let the body go. Returns the rotation that it made, and how far a corner or a link moved."""

    def state() -> tuple[Pose, np.ndarray]:
        links = [client.getLinkState(body, link)[0] for link in range(client.getNumJoints(body))]
        return Pose(*client.getBasePositionAndOrientation(body)), np.reshape(links, (-1, 3))

    before, links_before = state()
    run_for(client, STABLE_WAIT_S)
    after, links_after = state()
    moves = [after.apply((corners - before.position) @ before.rotation) - corners, links_after - links_before]
    return after.rotation @ before.rotation.T, float(np.linalg.norm(np.vstack(moves), axis=1).max())
