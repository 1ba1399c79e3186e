"""The official model or a user's variant, made light enough to render on a CPU."""

import itertools
from pathlib import Path

import numpy as np
import trimesh

from common.checkpoint import Checkpoint, load_checkpoint
from common.errors import UserError
from common.geometry.meshes import decimate, join
from common.geometry.urdf import Urdf
from common.storage.files import cache_folder, content_hash
from stack_cube.assets.arm_model import JOINTS, REST_POSE, ArmModel, Colour, assemble
from stack_cube.assets.built_in import built_in_arm
from stack_cube.config import PROJECT

_VERSION = b"2"
"""Part of the cache's keys. Raise it when preparation changes."""
_PRINTED_TRIANGLES, _HAND_TRIANGLES = 300, 500
_SLAB_DEPTHS_M = (0.0, 0.009, 0.024, 0.044, 0.068)
"""Where a finger is cut, from its tip. The pieces are shortest where it grips."""


def load_arm(robot_urdf: str | Path | ArmModel | None) -> ArmModel:
    """The arm that `--robot-urdf` names. A file is prepared once, and then cached by its content."""
    if robot_urdf is None or isinstance(robot_urdf, ArmModel):
        return robot_urdf or built_in_arm()
    urdf = Urdf(Path(robot_urdf))
    movable = [joint for joint in urdf.joints if joint.type != "fixed"]
    if sorted(joint.name for joint in movable) != sorted(JOINTS) or {joint.type for joint in movable} != {"revolute"}:
        raise UserError(f"{robot_urdf} is not an SO-101; its moving joints must be the revolute {', '.join(JOINTS)}")
    _require_our_joints(urdf)
    path = cache_folder("arms") / f"{content_hash(_VERSION, *urdf.files())}.pt"
    try:
        return ArmModel(load_checkpoint(path, PROJECT).policy)
    except UserError:  # Not cached yet, or damaged.
        arm = prepare_arm(urdf)
    Checkpoint(PROJECT, {}, arm.files, {}).save(path)
    return arm


def _require_our_joints(urdf: Urdf) -> None:
    child = {joint.name: joint.child for joint in urdf.joints}
    for first, second in itertools.pairwise(JOINTS):
        if np.allclose(urdf.poses({first: 1.0})[child[second]], urdf.poses({})[child[second]]):
            raise UserError(f"{urdf.path} is not an SO-101; {first} must carry {second}")
    hand, ours, angles = child["wrist_roll"], Urdf(built_in_arm().urdf_path), dict(zip(JOINTS, REST_POSE, strict=True))
    if np.abs(urdf.poses(angles)[hand][:3, :3] - ours.poses(angles)["gripper_link"][:3, :3]).max() > 0.5:
        raise UserError(
            f"{urdf.path} has other joint zeros than LeRobot, as the old model has; use so101_new_calib.urdf"
        )


def prepare_arm(urdf: Urdf, full_meshes: bool = False) -> ArmModel:
    """Only the hand collides: nothing else of the arm comes near the cubes."""
    child = {joint.name: joint.child for joint in urdf.joints}
    # The fixed finger points along its link's -z, and the moving one along its -y.
    finger_axes = {child["wrist_roll"]: 2, child["gripper"]: 1}
    visuals, collisions = {}, {}
    for link in urdf.links:
        by_colour: dict[Colour, list[trimesh.Trimesh]] = {}
        for geometry in urdf.geometries(link, "visual"):
            triangles = _HAND_TRIANGLES if link in finger_axes else _PRINTED_TRIANGLES
            mesh, colour = join(geometry.model.shapes()), geometry.colour or geometry.paint or (0.7, 0.7, 0.7)
            by_colour.setdefault(colour, []).append(mesh if full_meshes else _simplify(mesh, triangles))
        visuals[link] = {colour: join(meshes) for colour, meshes in by_colour.items()}
    for link, axis in finger_axes.items():
        pieces = [piece for geometry in urdf.geometries(link, "collision") for piece in geometry.model.shapes()]
        if not pieces:
            raise UserError(f"{urdf.path} has no <collision> shape for {link}, so it could not grasp; add one")
        collisions[link] = _slabs(join(pieces), axis)
    return assemble(urdf.xml, visuals, collisions)


def _simplify(mesh: trimesh.Trimesh, triangles: int) -> trimesh.Trimesh:
    """A part that nearly fills its hull, such as a servo, is drawn as that; its screw holes would use the budget."""
    hull = mesh.convex_hull
    return decimate(hull, triangles // 6) if abs(mesh.volume) > 0.8 * hull.volume else decimate(mesh, triangles)


def _slabs(mesh: trimesh.Trimesh, axis: int) -> list[trimesh.Trimesh]:
    """Convex pieces of a finger: the hulls of its slices. The last holds all that is behind the finger."""
    tip, along, slabs = mesh.bounds[0, axis], np.eye(3)[axis], []
    for low, high in itertools.pairwise([*(tip + depth for depth in _SLAB_DEPTHS_M), tip + 1.0]):
        points = mesh.slice_plane([low * along, high * along], [along, -along]).vertices
        if len(points) > 3:
            # PhysX takes at most 64 vertices on a GPU, so keep those that are outermost in 42 directions.
            spread = (points - points.mean(0)) / np.ptp(points, axis=0)
            outermost = np.unique((spread @ trimesh.creation.icosphere(1).vertices.T).argmax(0))
            slabs.append(trimesh.convex.convex_hull(1000 * points[outermost]).apply_scale(0.001))
    return slabs
