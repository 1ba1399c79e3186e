"""Judges an exported scene from its file and its sources alone. It shares no code with the generator."""

import contextlib
import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pybullet


@contextlib.contextmanager
def fresh_world() -> Iterator[int]:
    world = pybullet.connect(pybullet.DIRECT)
    try:
        pybullet.setGravity(0, 0, -9.8, world)
        yield world
    finally:
        pybullet.disconnect(world)


def is_stable(path: Path) -> bool:
    """In a fresh world with every object free, nothing overlaps by more than 3 mm or moves more than 5 mm in 2 s."""
    with fresh_world() as world:
        return stays_put(*_load_scene(path, world), world)


def measure(path: Path) -> dict[str, float]:
    """Whether a scene on a box table is stable, and the shares of its objects that make it clutter."""
    with fresh_world() as world:
        support, bodies = _load_scene(path, world)
        x_m, y_m, _ = json.loads(path.read_text())["support"]["half_extents"]
        wall = pybullet.createCollisionShape(pybullet.GEOM_BOX, halfExtents=(5, 5, 5), physicsClientId=world)
        places = [(x, 0, 0) for x in (5 + x_m, -5 - x_m)] + [(0, y, 0) for y in (5 + y_m, -5 - y_m)]
        walls = [pybullet.createMultiBody(0, wall, basePosition=place, physicsClientId=world) for place in places]

        def is_near(body: int, others: list[int], distance_m: float) -> bool:
            pairs = [(body, other) for other in others if other != body]
            return any(pybullet.getClosestPoints(*pair, distance_m, physicsClientId=world) for pair in pairs)

        touching = np.array([is_near(body, bodies, 0.003) for body in bodies])
        turns = np.array([entry["quaternion_xyzw"] for entry in json.loads(path.read_text())["objects"]])
        shares = {
            "touch": touching,
            "on_or_in": touching & [not is_near(body, [support], 0.005) for body in bodies],
            "not_upright": 1 - 2 * np.square(turns[:, :2]).sum(1) < np.cos(np.radians(30)),
            "overhang": [is_near(body, walls, -0.005) for body in bodies],
        }
        for body in walls:
            pybullet.removeBody(body, world)
        figures = {name: float(np.mean(flags)) for name, flags in shares.items()}
        return figures | {"stable": stays_put(support, bodies, world)}


def survives_tilt(path: Path, degrees: float = 3.0) -> bool:
    """Whether nothing falls, by 1 cm or more, as gravity leans to each of four sides for half a second."""
    with fresh_world() as world:
        bodies = _load_scene(path, world)[1]
        before = [pybullet.getBasePositionAndOrientation(body, world)[0][2] for body in bodies]
        for x, y in np.array([(1, 0), (-1, 0), (0, 1), (0, -1)]) * 9.8 * np.tan(np.radians(degrees)):
            pybullet.setGravity(x, y, -9.8, world)
            for _ in range(120):
                pybullet.stepSimulation(world)
        after = [pybullet.getBasePositionAndOrientation(body, world)[0][2] for body in bodies]
    return bool(np.subtract(before, after).max() < 0.01)


def mujoco_drift_m(path: Path) -> float:
    """The farthest that a vertex of any object's meshes gets from its place in 2 s, in the MJCF as it is written."""
    import mujoco

    model = mujoco.MjModel.from_xml_path(str(path))
    data, drift_m = mujoco.MjData(model), 0.0

    def vertices() -> np.ndarray:
        mujoco.mj_kinematics(model, data)
        rows = []
        for geom in np.flatnonzero(model.geom_bodyid):
            mesh = model.mesh(model.geom_dataid[geom])
            own = model.mesh_vert[mesh.vertadr[0] : mesh.vertadr[0] + mesh.vertnum[0]]
            rows.append(own @ data.geom_xmat[geom].reshape(3, 3).T + data.geom_xpos[geom])
        return np.vstack(rows)

    start = vertices()
    for _ in range(10):
        mujoco.mj_step(model, data, round(0.2 / model.opt.timestep))
        drift_m = max(drift_m, np.linalg.norm(vertices() - start, axis=1).max())
    return float(drift_m)


def stays_put(support: int, bodies: list[int], world: int) -> bool:
    for first, second in itertools.combinations([support, *bodies], 2):
        if pybullet.getClosestPoints(first, second, -0.003, physicsClientId=world):
            return False
    before = positions(bodies, world)
    for _ in range(2 * 240):
        pybullet.stepSimulation(world)
    return bool(np.linalg.norm(positions(bodies, world) - before, axis=1).max() <= 0.005)


def _load_scene(path: Path, world: int) -> tuple[int, list[int]]:
    scene = json.loads(path.read_text())
    support = load_entry(scene["support"], path.parent, world, fixed=True)
    return support, [load_entry(entry, path.parent, world, fixed=False) for entry in scene["objects"]]


def load_entry(entry: dict[str, Any], folder: Path, world: int, fixed: bool) -> int:
    if "half_extents" in entry:
        box = pybullet.createCollisionShape(pybullet.GEOM_BOX, halfExtents=entry["half_extents"], physicsClientId=world)
        return pybullet.createMultiBody(0, box, basePosition=entry["position"], physicsClientId=world)
    body = pybullet.loadURDF(
        str(folder / entry["source"]),
        entry["position"],
        entry["quaternion_xyzw"],
        useFixedBase=fixed,
        globalScaling=entry["scale"],
        flags=pybullet.URDF_IGNORE_VISUAL_SHAPES,
        physicsClientId=world,
    )
    for joint in range(pybullet.getNumJoints(body, world)):
        _, name, kind, *_ = pybullet.getJointInfo(body, joint, world)
        if kind != pybullet.JOINT_FIXED:
            pybullet.resetJointState(body, joint, entry["joints"][name.decode()], physicsClientId=world)
    return body


def positions(bodies: list[int], world: int) -> np.ndarray:
    """Each link's centre of mass, and two points 5 cm from it, so that turning counts too."""
    points = []
    for body in bodies:
        links = range(pybullet.getNumJoints(body, world))
        poses = [pybullet.getLinkState(body, link, physicsClientId=world)[:2] for link in links]
        for pose in [pybullet.getBasePositionAndOrientation(body, world), *poses]:
            offsets = (0, 0, 0), (0.05, 0, 0), (0, 0, 0.05)
            points += [pybullet.multiplyTransforms(*pose, offset, (0, 0, 0, 1))[0] for offset in offsets]
    return np.array(points)
