"""Whether a scene can refer to a user's own URDF: PyBullet must make the same body of it as we do."""

import contextlib
import math
from pathlib import Path

import numpy as np
import pybullet

from cluttergen.assets.resting import forget_meshes, set_joints
from cluttergen.assets.sources import Source
from common.cli.stdout import quiet_stdout
from common.geometry.meshes import is_binary_stl, join
from common.geometry.urdf import Urdf
from common.sim.bullet import Client

_MAX_JOINTS = 127
"""PyBullet's replies have room for 128 links."""
_PROBE_M = 10.0
_MARGINS_M, _FACETS_SHARE = 0.003, 0.02
"""PyBullet pads meshes, and its spheres are round where ours have facets."""


def has_plain_paths(urdf: Path) -> bool:
    """PyBullet misreads paths that are not ASCII."""
    return all(str(file.resolve()).isascii() for file in (urdf, *Urdf(urdf).meshes()))


def loads_alike(urdf: Path, scale: float, source: Source, fixed: bool = False) -> bool:
    """Whether PyBullet gives the body the source's joints and size and, unless it is fixed, its mass."""
    parsed = Urdf(urdf)
    if len(parsed.joints) > _MAX_JOINTS or not has_plain_paths(urdf) or not all(map(_is_safe, parsed.meshes())):
        return False
    with quiet_stdout(discard=True), contextlib.closing(Client(pybullet)) as client:
        forget_meshes(client)
        try:
            flags = pybullet.URDF_IGNORE_VISUAL_SHAPES
            body = client.loadURDF(str(urdf.resolve()), useFixedBase=fixed, globalScaling=scale, flags=flags)
        except pybullet.error:
            return False
        set_joints(client.id, body, source.joints)
        masses = [client.getDynamicsInfo(body, link)[0] for link in range(-1, client.getNumJoints(body))]
        # A root with no mass is fixed to the world.
        is_free_alike = masses[0] > 0 and math.isclose(sum(masses), source.mass_kg, rel_tol=1e-6)
        return (fixed or is_free_alike) and _holds_joints(client, body, source) and _has_bounds(client, body, source)


def _is_safe(mesh: Path) -> bool:
    """PyBullet crashes on an ASCII STL and on an OBJ whose first vertex a byte-order mark hides."""
    content = mesh.read_bytes()
    return content[:2].isascii() if mesh.suffix.lower() == ".obj" else is_binary_stl(content)


def _holds_joints(client: Client, body: int, source: Source) -> bool:
    """A `<mimic>` can put a joint beyond its own limits, where PyBullet would not leave it."""
    infos = [client.getJointInfo(body, joint) for joint in range(client.getNumJoints(body))]
    limits = {info[1]: info[8:10] for info in infos}
    for name, position in source.joints.items():
        if name.encode() not in limits:
            return False
        lower, upper = limits[name.encode()]
        if lower <= upper and not lower - 1e-6 <= position <= upper + 1e-6:
            return False
    return True


def _has_bounds(client: Client, body: int, source: Source) -> bool:
    """Measure the body against a wall on each side, since PyBullet's own bounding boxes are loose."""
    low, high = join(source.pieces).bounds
    wall = client.createMultiBody(0, client.createCollisionShape(pybullet.GEOM_BOX, halfExtents=[_PROBE_M / 2] * 3))
    for side in np.vstack([np.eye(3), -np.eye(3)]):
        client.resetBasePositionAndOrientation(wall, (low + high) / 2 + _PROBE_M * side, (0, 0, 0, 1))
        gap_m = min((point[8] for point in client.getClosestPoints(body, wall, _PROBE_M)), default=np.inf)
        if abs(gap_m - (_PROBE_M - (high - low) @ abs(side)) / 2) > _MARGINS_M + _FACETS_SHARE * (high - low).max():
            return False
    return True
