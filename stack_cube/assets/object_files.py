"""What `--object` and `--target` name: a cube of some colour, or the object in a mesh or URDF file."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import trimesh
from PIL import ImageColor
from scipy.spatial import ConvexHull

from common.errors import UserError, notice
from common.geometry.axes import Z_UP_FROM
from common.geometry.colours import srgb_to_linear
from common.geometry.convex_decomposition import convex_hull, decompose
from common.geometry.meshes import MESH_SUFFIXES, join, read_model
from common.geometry.model import Model
from common.geometry.urdf import Urdf
from common.storage.files import user_path
from stack_cube.assets.arm_model import faceted_obj
from stack_cube.assets.object_colours import simplified, split_by_colour
from stack_cube.assets.object_geometry import find_grasp, find_support
from stack_cube.assets.object_model import COLOURS, ObjectModel, cube

_DEFAULT_COLOURS = {"object": COLOURS["red"], "target": COLOURS["green"]}
_SIZES_M = (0.008, 0.5)
"""The range of an object's longest side, by which its unit is known."""
_PIECES, _DECOMPOSED_TRIANGLES = {"object": 8, "target": 24}, 5000
_DENSITY_KG_M3, _MASSES_KG = 1000.0, (0.01, 0.1)
"""For a file that states no mass. The upper bound is there because large things are mostly hollow."""
_CONTACT_M, _TOPPLING_RAD = 0.001, np.radians(20)

# What the SO-101 can handle, from above.
_WIDTHS_M, _HEIGHTS_M, _PAYLOAD_KG, _TARGET_HEIGHT_M = (0.01, 0.055), (0.008, 0.075), 0.3, 0.06
_WIDTH_AND_HEIGHT_M = 0.105
"""The jaw opens as a wedge, so a taller object must be narrower."""


def load_objects(**sources: str | Path | ObjectModel | None) -> dict[str, ObjectModel]:
    """The models of those of `object` and `target` that are given. What the arm cannot handle is refused."""
    return {role: _load(source, role) for role, source in sources.items() if source is not None}


def _load(source: str | Path | ObjectModel, role: str) -> ObjectModel:
    if isinstance(source, ObjectModel):
        return source
    if (path := user_path(source)).suffix.lower() in (*MESH_SUFFIXES, ".urdf"):
        return _from_file(path, role)
    try:
        colour = COLOURS.get(str(source).lower()) or srgb_to_linear(np.array(ImageColor.getrgb(str(source))[:3]) / 255)
    except ValueError:
        raise UserError(
            f"--{role} is {source}; give a colour such as blue or '#e0c020', "
            f"or a file that ends in {', '.join(MESH_SUFFIXES)} or .urdf"
        ) from None
    return cube(role, tuple(map(float, colour)), description=f"{source} cube")


def _from_file(path: Path, role: str) -> ObjectModel:
    model, stated_kg = _read_urdf(path) if path.suffix.lower() == ".urdf" else (read_model(path), 0.0)
    mesh = join(model.shapes())
    to_metres = np.diag([*[_metres_per_unit(path, model, mesh)] * 3, 1]) @ _shift(-mesh.bounds.mean(0))
    mesh.apply_transform(to_metres)
    hulls = decompose(simplified(mesh, _DECOMPOSED_TRIANGLES), _PIECES[role])
    pose, geometry = (_as_object if role == "object" else _as_target)(path, hulls, model.up_axis)
    if role == "object" and stated_kg > _PAYLOAD_KG:
        raise UserError(f"{path} weighs {stated_kg:g} kg, and the arm holds {_PAYLOAD_KG}; check its <mass>")
    pieces = [convex_hull(trimesh.transform_points(hull, pose)) for hull in hulls]
    volume_m3, points = sum(piece.volume for piece in pieces), np.vstack([piece.vertices for piece in pieces])
    visuals = split_by_colour(
        [piece.apply_transform(pose @ to_metres) for piece in model.pieces], _DEFAULT_COLOURS[role]
    )
    size_m, mass_kg = np.ptp(points, axis=0), stated_kg or np.clip(_DENSITY_KG_M3 * volume_m3, *_MASSES_KG)
    sides = " × ".join(f"{100 * side:.1f}" for side in size_m)
    notice(f"The {role}, {path.name}, is {sides} cm as it lies on the table, and weighs {1000 * mass_kg:.0f} g.")
    return ObjectModel(
        role,
        visuals=tuple((colour, faceted_obj(part)) for colour, part in visuals.items()),
        collisions=tuple(map(faceted_obj, pieces)),
        size_m=tuple(size_m.tolist()),
        radius_m=float(np.linalg.norm(points[:, :2], axis=1).max()),
        density_kg_m3=float(mass_kg / volume_m3),
        randomized=role == "object",
        description=path.stem.replace("_", " "),
        **geometry,
    )


def _read_urdf(path: Path) -> tuple[Model, float]:
    """All links as one rigid body, with the joints at zero, and their stated mass."""
    urdf = Urdf(path)
    pieces = [
        piece.apply_transform(pose)
        for link, pose in urdf.poses({}).items()
        for geometry in urdf.geometries(link, "visual") or urdf.geometries(link, "collision")
        for piece in geometry.model.pieces
    ]
    if not pieces:
        raise UserError(f"{path} has no <visual> or <collision> shape; add one")
    return Model(pieces, 1.0, "z"), sum(link.inertial.mass or 0.0 for link in urdf.links.values() if link.inertial)


def _metres_per_unit(path: Path, model: Model, mesh: trimesh.Trimesh) -> float:
    """The file's own unit or else metres. Where that is absurd, millimetres, in which CAD tools export."""
    longest = mesh.extents.max()
    for metres in (model.metres_per_unit or 1.0, 0.001):
        if _SIZES_M[0] <= metres * longest <= _SIZES_M[1]:
            return metres
    raise UserError(f"{path} is {longest:.3g} units long, which fits no table; export it in metres or millimetres")


def _as_object(path: Path, hulls: list[np.ndarray], up_axis: str | None) -> tuple[np.ndarray, dict[str, Any]]:
    """The transform into the model's frame, and the model's geometry, for the first resting pose that can be held."""
    faults = []
    for resting in _resting_poses(hulls, up_axis):
        placed = [trimesh.transform_points(hull, resting) for hull in hulls]
        height_m = float(np.vstack(placed)[:, 2].max())
        widths_m = _WIDTHS_M[0], min(_WIDTHS_M[1], _WIDTH_AND_HEIGHT_M - height_m)
        grasp = find_grasp(placed, widths_m)
        limits = {"high": (height_m, _HEIGHTS_M), "wide at its narrowest grasp": (grasp.width_m, widths_m)}
        found = [
            f"{1000 * value:.0f} mm {what}, and the limits for it are {1000 * low:g} to {1000 * high:.0f} mm"
            for what, (value, (low, high)) in limits.items()
            if not low <= value <= high
        ]
        if not found:
            turn = trimesh.transformations.rotation_matrix(-grasp.yaw, (0, 0, 1))
            geometry = {"thickness_m": height_m, "width_m": grasp.width_m, "symmetry": grasp.symmetry}
            return turn @ _shift(-np.append(grasp.centre, height_m / 2)) @ resting, geometry
        faults += found
    raise UserError(f"the gripper cannot hold {path}: it is {faults[0]}; check its scale, or choose another object")


def _as_target(path: Path, hulls: list[np.ndarray], up_axis: str | None) -> tuple[np.ndarray, dict[str, Any]]:
    """As `_as_object`, for the first resting pose in which it is a container, or else for the first of all."""
    poses = list(_resting_poses(hulls, up_axis))
    supports = [find_support([trimesh.transform_points(hull, pose) for hull in hulls]) for pose in poses]
    resting, support = max(zip(poses, supports, strict=True), key=lambda pair: pair[1].is_hollow)
    if (height_m := trimesh.transform_points(np.vstack(hulls), resting)[:, 2].max()) > _TARGET_HEIGHT_M:
        raise UserError(
            f"{path} is {1000 * height_m:.0f} mm high, and the arm carries things over {1000 * _TARGET_HEIGHT_M:g} mm "
            "at most; check its scale, or choose a lower target"
        )
    geometry = {name: getattr(support, name) for name in ("thickness_m", "support_radius_m", "floor_rise_m")}
    return _shift(-np.append(support.centre, support.thickness_m / 2)) @ resting, geometry


def _resting_poses(hulls: list[np.ndarray], up_axis: str | None) -> Iterator[np.ndarray]:
    """Transforms that set it on the table: upright if it stands firmly so, and last with its centre of mass lowest.

    Many files state no up axis or a wrong one, so z and y are tried too.
    """
    whole = convex_hull(np.vstack(hulls))
    depths_m = ((whole.triangles[:, 0] - whole.center_mass) * whole.face_normals).sum(1)
    lowest = trimesh.geometry.align_vectors(whole.face_normals[depths_m.argmin()], (0, 0, -1))
    for turn in (*(Z_UP_FROM[axis] for axis in dict.fromkeys([up_axis or "z", "z", "y"])), lowest):
        points = trimesh.transform_points(whole.vertices - whole.center_mass, turn)
        height_m = -points[:, 2].min()
        # The corners of a hair's width keep a point or an edge of contact from being degenerate.
        contact = points[points[:, 2] < _CONTACT_M - height_m, None, :2] + 1e-5 * np.eye(3, 2)
        margin_m = -ConvexHull(contact.reshape(-1, 2)).equations[:, 2].max()
        if turn is lowest or margin_m > height_m * np.tan(_TOPPLING_RAD):
            yield _shift((0, 0, height_m)) @ turn @ _shift(-whole.center_mass)


def _shift(offset: Any) -> np.ndarray:
    return trimesh.transformations.translation_matrix(offset)
