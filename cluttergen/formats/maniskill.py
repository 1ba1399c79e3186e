"""Loading a scene file into ManiSkill."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import sapien

from cluttergen.assets.object_asset import MARGIN_M, colour_from_name, main_friction
from cluttergen.assets.physics import DEFAULT_FRICTION
from cluttergen.assets.poses import AT_ORIGIN
from cluttergen.assets.simplification import hull_vertices, inset_hull
from cluttergen.assets.sources import box_inertia, principal_axes
from cluttergen.assets.supports import COLOUR
from cluttergen.formats.bodies import Body
from cluttergen.formats.gltf import Node, glb_bytes
from cluttergen.formats.scene_files import read_scene
from common.geometry.convex_decomposition import convex_hull
from common.geometry.meshes import join, obj_bytes
from common.storage.files import cached_files


class LoadedActors(NamedTuple):
    """ManiSkill's actors. Each has the scene file's pose as its `initial_pose`."""

    support: Any
    objects: list[Any]


class _Rigid(NamedTuple):
    """A body as SAPIEN takes it: files, and numbers in the source's frame."""

    visual: Path
    colliders: list[tuple[Path, float]]
    """With their frictions: an object's convex shapes, or the triangles of a static body."""
    mass_kg: float
    inertial_frame: Any
    moments: np.ndarray


def load_scene(path: Path, scene: Any, prefix: str, env_indices: Sequence[int] | None) -> LoadedActors:
    content = read_scene(path)
    entries = [content.support, *content.objects]
    bodies = [Body.of(entry, path) for entry in entries]
    fingerprints = {body: body.fingerprint() for body in dict.fromkeys(bodies)}
    # All files are read first, so that a broken one adds nothing.
    rigids = [_rigid(body, fingerprints[body], is_support=index == 0) for index, body in enumerate(bodies)]
    names = ["support", *(f"{index}_{body.name}" for index, body in enumerate(bodies[1:]))]
    actors = []
    for name, entry, body, rigid in zip(names, entries, bodies, rigids, strict=True):
        builder = scene.create_actor_builder().set_scene_idxs(env_indices)
        builder.set_initial_pose(sapien.Pose(entry.pose.position, np.roll(entry.pose.quaternion_xyzw, 1)))
        builder.add_visual_from_file(str(rigid.visual))
        for file, friction in rigid.colliders:
            material = sapien.physx.PhysxMaterial(friction, friction, 0.0)
            if body.urdf is None:
                builder.add_box_collision(half_size=body.half_extents, material=material)
            elif rigid.mass_kg:
                builder.add_convex_collision_from_file(str(file), material=material)
            else:
                builder.add_nonconvex_collision_from_file(str(file), material=material)
        if rigid.mass_kg:
            builder.set_mass_and_inertia(rigid.mass_kg, rigid.inertial_frame, rigid.moments)
        actors.append((builder.build_dynamic if rigid.mass_kg else builder.build_static)(prefix + name))
    return LoadedActors(actors[0], actors[1:])


@functools.lru_cache(maxsize=1024)
def _rigid(body: Body, fingerprint: str, is_support: bool) -> _Rigid:
    """As in PyBullet, the support and any box are static."""
    source = body.read()
    mass_kg = 0.0 if is_support or body.urdf is None else source.mass_kg
    if mass_kg:
        # With the margin by which PyBullet pads them, or objects that lie on each other would drop.
        hulls = [hull_vertices(piece.vertices) for piece in source.pieces]
        shapes = [convex_hull(h if row in source.unpadded else inset_hull(h, -MARGIN_M)) for row, h in enumerate(hulls)]
        frictions = source.frictions
    else:
        shapes = [join(source.pieces)]
        frictions = [main_friction([piece.vertices for piece in source.pieces], source.frictions, is_support=True)]
    look = body.look(fingerprint).painted(COLOUR if is_support else colour_from_name(body.name))
    files = {f"collision_{index}.obj": obj_bytes([shape]) for index, shape in enumerate(shapes)}
    # SAPIEN takes a glTF's axes as they are.
    folder = cached_files("maniskill", files | {"visual.glb": glb_bytes([Node("body", look, AT_ORIGIN)], y_up=False)})
    sliding = [friction.get("lateral_friction", DEFAULT_FRICTION) for friction in frictions]
    colliders = [(folder / name, each) for name, each in zip(files, sliding, strict=True)]
    stated = source.stated_inertia
    moments, axes = principal_axes(box_inertia(mass_kg, join(source.pieces).extents) if stated is None else stated)
    return _Rigid(
        folder / "visual.glb", colliders, mass_kg, sapien.Pose(source.centre_of_mass_m, np.roll(axes, 1)), moments
    )
