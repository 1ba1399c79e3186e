"""Judges an exported scene from its file and its sources alone. It shares no code with the generator."""

import itertools
import json
from pathlib import Path
from typing import Any

import numpy as np
import pybullet


def is_stable(path: Path) -> bool:
    """In a fresh world with every object free, nothing overlaps by more than 3 mm or moves more than 5 mm in 2 s."""
    scene, world = json.loads(path.read_text()), pybullet.connect(pybullet.DIRECT)
    try:
        pybullet.setGravity(0, 0, -9.8, world)
        support = _load(scene["support"], path.parent, world, fixed=True)
        bodies = [_load(entry, path.parent, world, fixed=False) for entry in scene["objects"]]
        for first, second in itertools.combinations([support, *bodies], 2):
            if pybullet.getClosestPoints(first, second, -0.003, physicsClientId=world):
                return False
        before = _positions(bodies, world)
        for _ in range(2 * 240):
            pybullet.stepSimulation(world)
        return bool(np.linalg.norm(_positions(bodies, world) - before, axis=1).max() <= 0.005)
    finally:
        pybullet.disconnect(world)


def _load(entry: dict[str, Any], folder: Path, world: int, fixed: bool) -> int:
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


def _positions(bodies: list[int], world: int) -> np.ndarray:
    """Each link's centre of mass, and two points 5 cm from it, so that turning counts too."""
    points = []
    for body in bodies:
        links = range(pybullet.getNumJoints(body, world))
        poses = [pybullet.getLinkState(body, link, physicsClientId=world)[:2] for link in links]
        for pose in [pybullet.getBasePositionAndOrientation(body, world), *poses]:
            offsets = (0, 0, 0), (0.05, 0, 0), (0, 0, 0.05)
            points += [pybullet.multiplyTransforms(*pose, offset, (0, 0, 0, 1))[0] for offset in offsets]
    return np.array(points)
