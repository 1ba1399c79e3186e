"""What objects stand on: the box table, or a table, bin or shelf from a file."""

import dataclasses
import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import trimesh

from cluttergen.assets.convex_decomposition import Block, convex_blocks, floors_under, is_convex
from cluttergen.assets.object_asset import MARGIN_M, ObjectAsset
from cluttergen.assets.object_files import ObjectFile, Report, find_objects, load_usable, object_file
from cluttergen.assets.simplification import spread_from_above
from cluttergen.assets.sources import Source
from cluttergen.assets.urdf_check import loads_alike
from cluttergen.config import TaskConfig
from common.errors import UserError
from common.geometry.meshes import decimate, join

COLOUR = (0.72, 0.6, 0.46)

_PROBES = 32
"""Vertical lines on each side of the grid that finds the floors."""
_FLAT_WITHIN_M, _LEAST_HEADROOM_M = 0.002, 0.03
_LEAST_SHARE = 0.08
"""Of the footprint, for a surface to count as a level."""
_OBSTACLES, _OBSTACLE_HEIGHT_M = 256, 0.15
_VISUAL_TRIANGLES = 5000


class Level(NamedTuple):
    """A flat surface: a table's top, a bin's floor or a shelf's board."""

    height_m: float
    headroom_m: float
    share: float
    """Of the support's footprint."""
    obstacles: np.ndarray
    """[K, 3] on the walls above it and where it has no floor. The first few already cover them all."""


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
        levels = [
            Level(height, headroom, share, np.asarray(points)) for height, headroom, share, points in state["levels"]
        ]
        return cls(
            state["half_extents"], levels, state["inside"], state["shape"] and ObjectAsset.from_state(state["shape"])
        )


def load_supports(task: TaskConfig) -> list[Support]:
    """The supports that the task takes from files."""
    supports = []
    if task.support is not None:
        path = Path(task.support)
        if not path.exists():
            raise UserError(f"there is no support at {path}; name a URDF, a mesh or a folder of them")
        files = find_objects(path, task) if path.is_dir() else [object_file(path, task)]
        supports += load_usable(files, _load, "supports")
    if task.objects is not None and not task.fixed_scene_only:
        supports += load_usable(list(filter(_is_labelled, find_objects(Path(task.objects), task))), _load, "supports")
    return supports


def make_support(name: str, source: Source, inside: bool) -> Support:
    surface = join(source.pieces)
    low, high = surface.bounds
    origin, half_extents = np.array([*(low + high)[:2] / 2, low[2]]), (high - low) / 2
    by_piece = [convex_blocks(piece.copy().apply_translation(-origin)) for piece in source.pieces]
    blocks = [block for group in by_piece for block in group]
    frictions = [friction for friction, group in zip(source.frictions, by_piece, strict=False) for _ in group]
    visual = decimate(source.visual, _VISUAL_TRIANGLES)
    shape = ObjectAsset(
        name=name,
        mass_kg=0.0,
        centre_of_mass_m=origin,
        source_hulls=[block.vertices for block in blocks],
        prepared_hull=np.empty((0, 3)),
        feet=np.empty((0, 3)),
        points=np.empty((0, 3), np.float32),
        visual_vertices=np.array(visual.vertices - origin, np.float32),
        visual_faces=np.array(visual.faces, np.int32),
        stated_colour=list(source.colour or COLOUR),
        joints=source.joints,
        frictions=frictions if any(frictions) else [],
    )
    levels = _find_levels(blocks, surface.apply_translation(-origin), half_extents)
    if inside:
        levels = [level for level in levels if level.height_m < 2 * half_extents[2] - _LEAST_HEADROOM_M]
    else:
        levels = sorted((level for level in levels if level.headroom_m == np.inf), key=lambda level: level.share)[-1:]
    if not levels:
        where, other = ("in", "on") if inside else ("on", "in")
        raise UserError(f"there is no flat surface {where} {name}; check --up-axis, or try --support-region {other}")
    return Support(tuple(half_extents.tolist()), levels, inside, shape)


def _is_labelled(file: ObjectFile) -> bool:
    try:
        return file.label().queried_region is not None
    except UserError:  # Loading the pool names it.
        return False


def _load(file: ObjectFile, report: Report) -> Support:
    source, (scale, queried_region), path = file.read(as_support=True), file.label(), file.path.resolve()
    report(0.3, "finding its surfaces")
    support = make_support(file.name, source, (file.task.support_region or queried_region) == "in")
    # PyBullet would fill a hollow mesh in, so scenes refer to the user's file only if it has none.
    is_solid = file.is_urdf and all(map(is_convex, source.pieces))
    own: dict[str, Any] = {"origin": file.origin()}
    if is_solid and loads_alike(file.path, scale, source, fixed=True):
        own |= {"source_urdf": str(path), "scale": scale}
    return dataclasses.replace(support, shape=support.shape and dataclasses.replace(support.shape, **own))


def _find_levels(blocks: list[Block], surface: trimesh.Trimesh, half_extents: np.ndarray) -> list[Level]:
    centres = (np.arange(_PROBES) + 0.5) * 2 / _PROBES - 1
    spots = np.stack(np.meshgrid(centres, centres), 2).reshape(-1, 2) * half_extents[:2]
    tops, headroom = floors_under(spots, blocks)
    free, levels = np.isfinite(tops) & (headroom > _LEAST_HEADROOM_M), []
    samples = trimesh.sample.sample_surface(surface, 20_000, seed=0)[0]
    while free.any():
        heights, counts = np.unique(tops[free].round(4), return_counts=True)
        on_level = free & (np.abs(tops - heights[counts.argmax()]) < _FLAT_WITHIN_M)
        has_floor, free = on_level.any(1), free & ~on_level
        if has_floor.mean() < _LEAST_SHARE:
            continue
        height_m, room_m = np.median(tops[on_level]), np.quantile(headroom[on_level], 0.5, method="lower")
        above_m = samples[:, 2] - height_m
        walls = samples[(above_m > 2 * _FLAT_WITHIN_M) & (above_m < min(room_m - 0.01, _OBSTACLE_HEIGHT_M))]
        gaps = np.column_stack([spots[~has_floor], np.full((~has_floor).sum(), height_m + _OBSTACLE_HEIGHT_M / 3)])
        obstacles = np.vstack([walls, gaps])
        obstacles = obstacles[spread_from_above(obstacles * (1, 1, 0), _OBSTACLES)]
        levels.append(Level(float(height_m) + MARGIN_M, float(room_m), float(has_floor.mean()), obstacles))
    return sorted(levels, key=lambda level: level.height_m)
