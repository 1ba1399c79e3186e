"""What objects stand on: the box table, or a table, bin or shelf from a file."""

import collections
import dataclasses
import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import trimesh

from cluttergen.assets.furniture.joints import describe_joints, joint_ranges, parse_joints, within_limits
from cluttergen.assets.furniture.levels import LEAST_HEADROOM_M, Level, find_levels
from cluttergen.assets.object_asset import MARGIN_M, ObjectAsset
from cluttergen.assets.object_files import ObjectFile, Report, find_objects, load_usable, support_files
from cluttergen.assets.sources import Friction, Source, joint_positions
from cluttergen.assets.urdf_check import loads_alike
from cluttergen.config import TaskConfig
from common.errors import UserError, notice
from common.geometry.convex_decomposition import FreeSpace, components_of, cut_into_hulls, is_convex
from common.geometry.meshes import decimate, join
from common.geometry.urdf import Urdf

COLOUR = (0.72, 0.6, 0.46)
SLOT_M = 0.03
"""A narrower gap, as between slats, is part of the support."""

_LEAST_RIM_M = 0.003
_VISUAL_TRIANGLES, _MAX_PIECES = 5000, 400


@dataclass(frozen=True, eq=False)
class Support:
    """Its bounding box stands centred on the world's origin."""

    half_extents: tuple[float, ...]
    levels: list[Level]
    inside: bool = False
    """Whether the region is its own bounding box, or rises from its top."""
    shape: ObjectAsset | None = None
    """With the world's frame as its body frame. None for a box."""

    @staticmethod
    @functools.cache
    def box(half_extents: tuple[float, ...]) -> "Support":
        """The same object for the same size, so that a shared world holds one body for it."""
        return Support(half_extents, [Level(2 * half_extents[2], np.inf, 1.0, np.empty((0, 3)))])

    @functools.cached_property
    def mesh(self) -> trimesh.Trimesh:
        if self.shape is not None:
            return self.shape.visual
        x_m, y_m, half_height_m = self.half_extents
        return trimesh.creation.box(bounds=[(-x_m, -y_m, 0), (x_m, y_m, 2 * half_height_m)])

    def to_state(self) -> dict[str, Any]:
        shape = None if self.shape is None else self.shape.to_state()
        return {"half_extents": self.half_extents, "levels": self.levels, "inside": self.inside, "shape": shape}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        levels = [Level(*values)._replace(obstacles=np.asarray(values[3])) for values in state["levels"]]
        return cls(
            state["half_extents"], levels, state["inside"], state["shape"] and ObjectAsset.from_state(state["shape"])
        )


def load_supports(task: TaskConfig) -> list[Support]:
    """The supports that the task takes from files."""
    groups, wanted = [], parse_joints(task.support_joints)
    if task.support is not None:
        if not (path := Path(task.support)).exists():
            raise UserError(f"there is no support at {path}; name a URDF, a mesh or a folder of them")
        groups.append(support_files(path, task))
    if task.objects is not None and not task.fixed_scene_only:
        groups.append(list(filter(_is_labelled, find_objects(Path(task.objects), task))))
    if wanted:
        _check_joint_names(wanted, [file for files in groups for file in files])
    load = functools.partial(_load, wanted)
    return [support for files in groups for support in load_usable(files, load, "supports")]


def make_support(
    name: str, source: Source, inside: bool, report: Report = lambda share, step: None, how_to_open: str = ""
) -> Support:
    low, high = join(source.pieces).bounds
    origin, half_extents = np.array([*(low + high)[:2] / 2, low[2]]), (high - low) / 2
    report(0.2, "finding its surfaces")
    parts = components_of([piece.copy().apply_translation(-origin) for piece in source.pieces])
    if not parts:
        raise UserError(f"{name} has no face with any area; export it again")
    found = find_levels(parts, half_extents)
    levels = _levels_in(name, *found, 2 * half_extents[2], how_to_open) if inside else _level_on(found[0])
    if not levels:
        where, other = ("in", "on") if inside else ("on", "in")
        raise UserError(f"there is no flat surface {where} {name}; check --up-axis, or try --support-region {other}")
    by_friction = collections.defaultdict(list)
    for part in parts:
        by_friction[tuple(source.frictions[part.mesh_index].items()) if source.frictions else ()].append(part)
    hulls, frictions, floors_m = [], list[Friction](), [level.height_m - MARGIN_M for level in levels]
    free = FreeSpace(np.vstack([part.triangles for part in parts]), floors_m)
    for friction, group in by_friction.items():
        hulls += [part.hull for part in group if part.hull is not None]
        concave = [part.triangles for part in group if part.hull is None]
        hulls += cut_into_hulls(
            concave, free, _MAX_PIECES, floors_m, lambda share: report(0.4 + 0.5 * share, "finding its convex shapes")
        )
        frictions += [dict(friction)] * (len(hulls) - len(frictions))
    visual = decimate(source.visual, _VISUAL_TRIANGLES)
    shape = ObjectAsset(
        name=name,
        mass_kg=0.0,
        centre_of_mass_m=origin,
        source_hulls=hulls,
        prepared_hull=np.empty((0, 3)),
        feet=np.empty((0, 3)),
        points=np.empty((0, 3), np.float32),
        visual_vertices=np.array(visual.vertices - origin, np.float32),
        visual_faces=np.array(visual.faces, np.int32),
        stated_colour=list(source.colour or COLOUR),
        joints=source.joints,
        frictions=frictions if any(frictions) else [],
    )
    return Support(tuple(half_extents.tolist()), levels, inside, shape)


def _level_on(levels: list[Level]) -> list[Level]:
    return sorted((level for level in levels if level.headroom_m == np.inf), key=lambda level: level.share)[-1:]


def _levels_in(name: str, opened: list[Level], shut_in: list[Level], top_m: float, how_to_open: str) -> list[Level]:
    """The open levels well below the top, or else those that are shut in, or else the floor of a shallow tray."""
    # A low space among high ones is the inside of a board or a plinth.
    least_m = max((level.headroom_m for level in [*opened, *shut_in] if level.headroom_m < np.inf), default=0) / 4
    shut_in = [level for level in shut_in if level.headroom_m > least_m]
    if deep := [level for level in opened if level.height_m < top_m - LEAST_HEADROOM_M]:
        if shut_in and how_to_open:
            notice(f"A part of {name} is closed, and stays empty{how_to_open}.")
        return deep
    if shut_in:
        notice(f"{name} is closed, so the objects in it cannot be seen{how_to_open}.")
    return shut_in or [level for level in opened if level.height_m < top_m - _LEAST_RIM_M]


def _is_labelled(file: ObjectFile) -> bool:
    try:
        return file.label().queried_region is not None
    except UserError:  # Loading the pool names it.
        return False


def _check_joint_names(wanted: dict[str, float], files: list[ObjectFile]) -> None:
    """Each joint must be on some support."""
    ranges, is_complete = dict[str, tuple[float, float]](), True
    for file in (file for file in files if file.is_urdf):
        try:
            ranges |= joint_ranges(Urdf(file.path), file.label().scale)
        except UserError:  # Loading it names the fault.
            is_complete = False
    if is_complete and (unknown := wanted.keys() - ranges.keys()):
        cure = f"choose among {describe_joints(ranges)}" if ranges else "give --support a URDF with joints"
        raise UserError(f"--support-joints names {min(unknown)}, which no support has; {cure}")


def _load(wanted: dict[str, float], file: ObjectFile, report: Report) -> Support:
    label, urdf = file.label(), Urdf(file.path) if file.is_urdf else None
    scale, queried_region = label.scale, label.queried_region
    joints = joint_positions(urdf, scale, within_limits(urdf, scale, wanted, "--support-joints")) if urdf else None
    source = file.read(as_support=True, joints=joints)
    ranges = joint_ranges(urdf, scale) if urdf else {}
    how_to_open = f"; --support-joints NAME=VALUE moves {describe_joints(ranges)}" if ranges else ""
    support = make_support(file.name, source, (file.task.support_region or queried_region) == "in", report, how_to_open)
    own: dict[str, Any] = {"origin": file.origin()}
    # PyBullet would fill a hollow mesh in, so scenes refer to the user's file only if it has none.
    if urdf and all(map(is_convex, source.pieces)) and loads_alike(file.path, scale, source, fixed=True):
        own |= {"source_urdf": str(file.path.resolve()), "scale": scale}
    return dataclasses.replace(support, shape=support.shape and dataclasses.replace(support.shape, **own))
