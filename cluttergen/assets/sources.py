"""Users' object files, read into one rigid description each."""

import json
import math
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import trimesh

from cluttergen.config import TaskConfig
from common.errors import UserError
from common.geometry.meshes import METRES_PER_UNIT, is_binary_stl, join, read_pieces, units_that_fit
from common.geometry.urdf import Urdf
from common.storage.files import content_hash, files_with_suffix, visible_entries

MAX_POOL = 10_000
_SUFFIXES = (".urdf", ".obj", ".stl", ".ply", ".glb")
_PLAUSIBLE_M = (0.005, 3.0)
_DENSITY_KG_M3 = 300.0
"""Of a plain mesh's hull. Household things are mostly hollow."""
_Z_FROM_Y_UP = np.array([[1, 0, 0, 0], [0, 0, -1, 0], [0, 1, 0, 0], [0, 0, 0, 1]], float)


@dataclass(frozen=True)
class Source:
    """An object as its files describe it, in metres and z up, with its joints held at their lower limits."""

    pieces: list[trimesh.Trimesh]
    """Each collides as its convex hull."""
    visual: trimesh.Trimesh
    mass_kg: float
    centre_of_mass_m: np.ndarray
    colour: tuple[float, ...] | None = None
    joints: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class ObjectFile:
    """Where an object is, before it is read."""

    name: str
    path: Path
    scale: float
    y_up: bool = False
    queried_region: str | None = None
    """Its label's word on where other objects could go: "on" or "in"."""

    @property
    def is_urdf(self) -> bool:
        return self.path.suffix.lower() == ".urdf"

    def fingerprint(self) -> str:
        files = Urdf(self.path).files() if self.is_urdf else [self.path]
        return content_hash(f"{self.scale} {self.y_up}".encode(), *(file.read_bytes() for file in files))

    def loads_in_pybullet(self) -> bool:
        """It misreads paths that are not ASCII, knows few mesh formats, and crashes on an ASCII STL."""
        return self.is_urdf and all(
            str(file.resolve()).isascii()
            and (file.suffix.lower() in (".urdf", ".obj") or is_binary_stl(file.read_bytes()))
            for file in (self.path, *Urdf(self.path).meshes())
        )

    def read(self, as_support: bool = False) -> Source:
        if self.is_urdf:
            source = _read_urdf(Urdf(self.path), self.scale)
        else:
            transform = (_Z_FROM_Y_UP if self.y_up else np.eye(4)) @ np.diag([self.scale] * 3 + [1])
            source = solid([piece.apply_transform(transform) for piece in read_pieces(self.path)])
        size_m = float(join(source.pieces).extents.max())
        if not _PLAUSIBLE_M[0] <= size_m <= _PLAUSIBLE_M[1]:
            guesses = (
                " or ".join(units_that_fit(size_m / self.scale, 0.02, 2.5 if as_support else 0.6))
                or "with the file's units"
            )
            cure = "set globalScaling in a label.json beside it" if self.is_urdf else f"pass --units {guesses}"
            raise UserError(f"{self.path} is {size_m:.3g} m across, which is implausible; {cure}")
        if source.mass_kg <= 0 and not as_support:
            raise UserError(f"{self.path} has no mass, so it could never move; give its links a mass")
        return source


def find_objects(folder: Path, task: TaskConfig) -> list[ObjectFile]:
    """A folder's URDFs, at any of its top three levels, or if it has none its meshes."""
    folders = [folder]
    for parent in folders:
        if len(parent.relative_to(folder).parts) < 2:
            folders += [entry for entry in visible_entries(parent) if entry.is_dir()]
    files = [file for parent in folders for file in files_with_suffix(parent, _SUFFIXES)]
    urdfs = [file for file in files if file.suffix.lower() == ".urdf"]
    if len(urdfs) > MAX_POOL:
        raise UserError(f"{folder} holds more than {MAX_POOL} objects; split it")
    named = {file.resolve() for urdf in urdfs for file in Urdf(urdf).files()}
    # A mesh beside or below a URDF is a part of it, even one that it does not name.
    owners = {urdf.parent for urdf in urdfs} - {folder}
    meshes = [
        file
        for file in files
        if file.resolve() not in named and not owners & set(file.parents) and (file.parent == folder or not urdfs)
    ]
    if not 1 <= len(urdfs) + len(meshes) <= MAX_POOL:
        raise UserError(f"{folder} holds {len(urdfs) + len(meshes)} URDFs or meshes; give one with 1 to {MAX_POOL}")
    return [object_file(file, _name(file, folder), task) for file in urdfs + meshes]


def object_file(path: Path, name: str, task: TaskConfig) -> ObjectFile:
    if path.suffix.lower() not in _SUFFIXES:
        raise UserError(f"{path} is of no format that can be read; give one of {', '.join(_SUFFIXES)}")
    if path.suffix.lower() == ".urdf":
        scale, queried_region = _read_label(path)
        return ObjectFile(name, path, scale, queried_region=queried_region)
    y_up = task.up_axis == "y" or (task.up_axis is None and path.suffix.lower() == ".glb")
    return ObjectFile(name, path, METRES_PER_UNIT[task.units], y_up)


def solid(pieces: list[trimesh.Trimesh], colour: tuple[float, ...] | None = None) -> Source:
    """An object with no stated mass: its hull is taken to be filled evenly."""
    hull = convex_hull(join(pieces).vertices)
    return Source(pieces, join(pieces), _DENSITY_KG_M3 * hull.volume, hull.center_mass, colour)


def convex_hull(vertices: np.ndarray) -> trimesh.Trimesh:
    """The hull, given a hair of thickness if the vertices lie in a plane."""
    if np.linalg.matrix_rank(vertices - vertices.mean(0), tol=1e-6) < 3:
        vertices = (vertices[:, None] + 1e-4 * np.vstack([np.eye(3), -np.eye(3)])).reshape(-1, 3)
    # trimesh drops faces below a fixed area, which in metres are many of a scan's.
    return trimesh.convex.convex_hull(1000 * vertices).apply_scale(0.001)


def _name(file: Path, folder: Path) -> str:
    parts = file.relative_to(folder).with_suffix("").parts
    is_redundant = len(parts) > 1 and parts[-1].lower() in ("mobility", parts[-2].lower())
    return "_".join(parts[:-1] if is_redundant else parts)


def _read_label(urdf: Path) -> tuple[float, str | None]:
    labels = [file for file in visible_entries(urdf.parent) if file.name.lower() == "label.json"]
    if not labels:
        return 1.0, None
    try:
        label = {key: value for key, value in json.loads(labels[0].read_bytes()).items() if value not in (None, "None")}
        scale, queried_region = float(label.get("globalScaling", 1.0)), label.get("queried_region")
    except (ValueError, TypeError, AttributeError) as error:
        raise UserError(f"cannot read globalScaling from {labels[0]} ({error}); correct the file") from error
    if not 0 < scale < math.inf:
        raise UserError(f"{labels[0]} has a globalScaling of {scale}; give a positive number")
    if queried_region not in (None, "on", "in"):
        raise UserError(f'{labels[0]} has a queried_region of {queried_region!r}; give "on", "in" or null')
    return scale, queried_region


def _read_urdf(urdf: Urdf, scale: float) -> Source:
    moving = [joint for joint in urdf.joints if joint.type != "fixed"]
    joints = {joint.name: joint.limit.lower * (joint.type != "continuous") for joint in moving}
    poses = {link: np.diag([scale] * 3 + [1]) @ pose for link, pose in urdf.poses(joints).items()}
    pieces, visuals, colours, masses, centres = [], [], [], [], []
    for link, pose in poses.items():
        for geometry in urdf.geometries(link, "collision"):
            pieces += [piece.apply_transform(pose) for piece in geometry.model.shapes()]
        for geometry in urdf.geometries(link, "visual"):
            visuals += [piece.apply_transform(pose) for piece in geometry.model.shapes()]
            # White is what exporters put under a texture.
            colours += [geometry.colour] if geometry.colour not in (None, (1, 1, 1)) else []
        # PyBullet gives a link that has no <inertial> 1 kg at its origin.
        inertial = urdf.links[link].inertial
        mass_kg, centre = (inertial.mass or 0.0, inertial.origin[:3, 3]) if inertial else (1.0, np.zeros(3))
        masses.append(mass_kg)
        centres.append(pose[:3, :3] @ centre + pose[:3, 3])
    if not pieces:
        raise UserError(f"{urdf.path} has no <collision> shape; add one, or use its mesh as a plain file")
    centre_of_mass_m = np.average(centres, axis=0, weights=masses if sum(masses) > 0 else None)
    # PyBullet scales a slide's travel with the body.
    joints |= {joint.name: joint.limit.lower * scale for joint in moving if joint.type == "prismatic"}
    return Source(pieces, join(visuals or pieces), sum(masses), centre_of_mass_m, next(iter(colours), None), joints)
